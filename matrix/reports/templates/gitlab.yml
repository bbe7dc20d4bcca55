stages: [shards, report]

default:
  image: python:3.12
{% if tags %}
  tags: {{ quoted(tags) }}
{% endif %}
  before_script:
    # uv is several times as fast as pip, but would pass over an index that pip is set to use.
    - |
      : "${MPI_MATRIX_PACKAGE:?must say where pip finds mpi-matrix}"
      if pip config list | grep -q index || ! pip install --quiet --no-compile 'uv>=0.13' ||
        ! UV_SYSTEM_CERTS=1 uv pip install --quiet --no-config --python "$(command -v python)" "$MPI_MATRIX_PACKAGE"
      then pip install --quiet "$MPI_MATRIX_PACKAGE"; fi

# A child of a merge request's pipeline would otherwise have no jobs.
workflow:
  rules:
    - when: always

mpi-matrix shard:
  stage: shards
  parallel:
    matrix:
{% for job in jobs %}
      - MPI_MATRIX_IMAGES: {{ quoted(job.images) }}
{% endfor %}
  # The report gives the verdict. Without this, GitLab would skip it after a cancelled shard.
  allow_failure: true
  services: ["docker:29-dind"]
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    MPI_MATRIX_IMAGE_FOLDER: .mpi-matrix-images
    FF_USE_FASTZIP: "true"
    CACHE_COMPRESSION_LEVEL: fast
  cache:
    # No protected branch reads what another kind wrote, and each fork writes only its own.
    key: mpi-matrix-$CI_COMMIT_REF_PROTECTED-$CI_MERGE_REQUEST_SOURCE_PROJECT_ID-$MPI_MATRIX_IMAGES
    fallback_keys:
      - mpi-matrix-true--$MPI_MATRIX_IMAGES
      - mpi-matrix-$CI_COMMIT_REF_PROTECTED--$MPI_MATRIX_IMAGES
      # Another build's images have the same lower layers.
{% for job in jobs[:3] %}
      - mpi-matrix-$CI_COMMIT_REF_PROTECTED--{{ job.images }}
{% endfor %}
    paths: [.mpi-matrix-images/]
    when: always
  script:
    - |
      if [ -z "$MPI_MATRIX_REGISTRY_PASSWORD" ] && [ -n "$CI_REGISTRY" ] &&
        [ "${MPI_MATRIX_IMAGE_CACHE%%/*}" = "$CI_REGISTRY" ]
      then
        export MPI_MATRIX_REGISTRY_USER="$CI_REGISTRY_USER" MPI_MATRIX_REGISTRY_PASSWORD="$CI_REGISTRY_PASSWORD"
      fi
      if [ -n "$MPI_MATRIX_IMAGE_CACHE" ] && [ -n "$MPI_MATRIX_REGISTRY_PASSWORD" ] &&
        [ "$CI_COMMIT_BRANCH" = "$CI_DEFAULT_BRANCH" ]
      then
        export MPI_MATRIX_PUSH_IMAGES="${MPI_MATRIX_PUSH_IMAGES:-1}"
      fi
    # The service takes a while to write its certificates and listen. If it never does, `run` says why.
    - |
      for try in $(seq 60); do
        python -c 'from matrix.images.daemon import Daemon; Daemon()' 2> /dev/null && break
        sleep 2
      done
    - {{ quoted('mpi-matrix run --engine docker --strict --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --results "mpi-matrix-$CI_NODE_INDEX" ' ~ arguments) }}
  artifacts:
    when: always
    paths: ["mpi-matrix-$CI_NODE_INDEX"]

mpi-matrix report:
  stage: report
  when: always
  script:
    # The project may have a folder of this name, which is no part of the grid.
    - '[ ! -e results ] || mv results "$(mktemp -d .mpi-matrix-XXXXXX)"'
    - mpi-matrix merge --partial {% for job in jobs %}mpi-matrix-{{ job.index }} {% endfor %}--results results > /dev/null
    - mpi-matrix report --format junit -o results/junit.xml
    - mpi-matrix report --exit-code
  artifacts:
    when: always
    expose_as: MPI grid
    paths: [results/]
    reports:
      junit: results/junit.xml
