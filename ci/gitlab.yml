# Plans a grid, and runs it as a child pipeline. See docs/ci.md.
mpi-matrix plan:
  stage: test
  image: python:3.12
  script:
    - pip install --quiet "${MPI_MATRIX_PACKAGE:?must say where pip finds mpi-matrix}"
    - |
      set -- --format gitlab --tags "$MPI_MATRIX_TAGS" ${MPI_MATRIX_SHARDS:+--shards "$MPI_MATRIX_SHARDS"}
      eval "mpi-matrix plan \"\$@\" $MPI_MATRIX_ARGS" > mpi-matrix.yml
  artifacts:
    paths: [mpi-matrix.yml]

mpi-matrix:
  stage: test
  needs: [mpi-matrix plan]
  trigger:
    include:
      - artifact: mpi-matrix.yml
        job: mpi-matrix plan
    strategy: depend
