name: mpi-matrix
description: Run MPI reproducers across MPI builds and environments, and publish the grid
inputs:
  step:
    description: plan, run or report
    required: true
  args:
    description: For plan and run, the words after `mpi-matrix run`
    default: ""
  command:
    description: For plan and run, a shell command to run in the folder that args or matrix.toml names, or else in the checkout
    default: ""
  junit:
    description: For plan and run, a glob for the JUnit files that the command writes
    default: ""
  shards:
    description: For plan, the number of jobs
    default: ""
  shard:
    description: For run, I/N
    default: 1/1
  cache:
    description: For run, whether to keep the images in GitHub's cache
    default: "true"
  image-cache:
    description: For run, a registry's repository to pull images from. With a login, the default branch pushes to it
    default: ""
  registry:
    description: For run, the host that the login is for. By default, that of the image cache
    default: ""
  registry-user:
    description: For run, the login's name
    default: ""
  registry-password:
    description: For run, the login's password or token
    default: ""
  prefix:
    description: For run and report, plan's output of that name, which keeps two grids apart
    default: ""
  artifact:
    description: For report, the name of the artifact with the results. By default, mpi-matrix-results and the prefix
    default: ""
outputs:
  prefix:
    description: From plan, a start for the names of the shards' artifacts that no other plan has
    value: ${{ steps.work.outputs.prefix }}
  matrix:
    description: From plan, for fromJSON
    value: ${{ steps.work.outputs.matrix }}
  artifact:
    description: From report, the name of the artifact with the results
    value: ${{ steps.work.outputs.artifact }}
  folder:
    description: From report, the results folder in the workspace
    value: ${{ steps.work.outputs.folder }}
runs:
  using: composite
  steps:
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/ci/github-step" install
    - id: keys
      if: inputs.step == 'run'
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        PROJECT_COMMAND: ${{ inputs.command }}
        PROJECT_JUNIT: ${{ inputs.junit }}
        SHARD: ${{ inputs.shard }}
      run: PATH="$PATH:$RUNNER_TEMP/mpi-matrix/bin" bash "$GITHUB_ACTION_PATH/ci/github-step" prepare
    - id: own
      if: inputs.step == 'run' && inputs.cache == 'true'
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/mpi-matrix-images
        key: ${{ steps.keys.outputs.own }}
        restore-keys: ${{ steps.keys.outputs.own }}
    # Another shard's images have the same lower layers. This is a step of its own, since GitHub
    # would prefer a pull request's loose match to the default branch's exact one.
    - if: inputs.step == 'run' && inputs.cache == 'true' && !steps.own.outputs.cache-matched-key
      continue-on-error: true
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/mpi-matrix-images
        key: ${{ steps.keys.outputs.own }}
        restore-keys: |
          ${{ steps.keys.outputs.similar }}
          ${{ steps.keys.outputs.any }}
    - if: inputs.step == 'report'
      continue-on-error: true # what did not arrive is a gap in the grid
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ inputs.prefix }}mpi-matrix-[0-9]*
        path: ${{ runner.temp }}/mpi-matrix-shards
        merge-multiple: true
    - id: work
      shell: bash
      env:
        STEP: ${{ inputs.step }}
        ARGS: ${{ inputs.args }}
        PROJECT_COMMAND: ${{ inputs.command }}
        PROJECT_JUNIT: ${{ inputs.junit }}
        SHARDS: ${{ inputs.shards }}
        SHARD: ${{ inputs.shard }}
        PREFIX: ${{ inputs.prefix }}
        ARTIFACT: ${{ inputs.artifact }}
        MPI_MATRIX_IMAGE_FOLDER: ${{ inputs.cache == 'true' && format('{0}/mpi-matrix-images', runner.temp) || '' }}
        MPI_MATRIX_IMAGE_CACHE: ${{ inputs.image-cache || env.MPI_MATRIX_IMAGE_CACHE }}
        MPI_MATRIX_PUSH_IMAGES: >-
          ${{ env.MPI_MATRIX_PUSH_IMAGES || inputs.image-cache && inputs.registry-password
          && github.ref == format('refs/heads/{0}', github.event.repository.default_branch) && '1' || '' }}
        MPI_MATRIX_REGISTRY: ${{ inputs.registry }}
        MPI_MATRIX_REGISTRY_USER: ${{ inputs.registry-user }}
        MPI_MATRIX_REGISTRY_PASSWORD: ${{ inputs.registry-password }}
      run: PATH="$PATH:$RUNNER_TEMP/mpi-matrix/bin" bash "$GITHUB_ACTION_PATH/ci/github-step" "$STEP"
    - id: pack
      if: always() && inputs.step == 'run'
      shell: bash
      env:
        SHARD: ${{ inputs.shard }}
        PREFIX: ${{ inputs.prefix }}
      run: bash "$GITHUB_ACTION_PATH/ci/github-step" pack
    - if: always() && steps.pack.outputs.name
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.pack.outputs.name }}
        path: ${{ runner.temp }}/${{ steps.pack.outputs.name }}.tar
        overwrite: true
    # An entry never changes, so new images get a new key, and the newest is restored.
    - if: ${{ !cancelled() && steps.work.outputs.new-images }}
      continue-on-error: true
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/mpi-matrix-images
        key: ${{ steps.keys.outputs.own }}${{ steps.work.outputs.new-images }}
    - if: always() && steps.work.outputs.published
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.work.outputs.artifact }}
        path: ${{ steps.work.outputs.published }}
        include-hidden-files: true
        overwrite: true
