# Plans a grid, runs its shards side by side, and publishes the whole. See docs/ci.md.
name: MPI grid
on:
  workflow_call:
    inputs:
      repository:
        description: Where mpi-matrix is, as OWNER/NAME. By default, where this file is
        type: string
        default: ""
      ref:
        description: By default, the commit that this file is from
        type: string
        default: ""
      artifact:
        description: The name of the artifact with the results. By default, one that no other call has
        type: string
        default: ""
      args:
        description: The words after `mpi-matrix run`. By default, the grids of matrix.toml
        type: string
        default: ""
      command:
        description: A shell command to run in the folder that args or matrix.toml names, or else in the checkout
        type: string
        default: ""
      junit:
        description: A glob for the JUnit files that the command writes
        type: string
        default: ""
      shards:
        description: The number of jobs. By default, one for each build, up to 16
        type: string
        default: ""
      runner:
        description: A runner's label, or several as a JSON list
        type: string
        default: ubuntu-24.04
      cache:
        description: Whether to keep the images in GitHub's cache
        type: boolean
        default: true
      image-cache:
        description: A registry's repository to pull images from. With a login, the default branch pushes to it
        type: string
        default: ""
      registry:
        description: The host that the login is for. By default, that of the image cache
        type: string
        default: ""
    secrets:
      registry-user:
        required: false
      registry-password:
        required: false
    outputs:
      artifact:
        description: The name of the artifact with the results
        value: ${{ jobs.report.outputs.artifact }}
permissions:
  contents: read
jobs:
  plan:
    runs-on: ${{ startsWith(inputs.runner, '[') && fromJSON(inputs.runner) || inputs.runner }}
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      prefix: ${{ steps.plan.outputs.prefix }}
      repository: ${{ inputs.repository || job.workflow_repository }}
      commit: ${{ steps.ours.outputs.commit }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        id: ours
        with:
          repository: ${{ inputs.repository || job.workflow_repository }}
          # Another repository may not have this file's commit, so it gives its default branch.
          ref: >-
            ${{ inputs.ref
            || (!inputs.repository || inputs.repository == job.workflow_repository) && job.workflow_sha
            || '' }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        id: plan
        with:
          step: plan
          args: ${{ inputs.args }}
          command: ${{ inputs.command }}
          junit: ${{ inputs.junit }}
          shards: ${{ inputs.shards }}
  shard:
    needs: plan
    name: shard ${{ matrix.shard }}
    runs-on: ${{ startsWith(inputs.runner, '[') && fromJSON(inputs.runner) || inputs.runner }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        with:
          repository: ${{ needs.plan.outputs.repository }}
          ref: ${{ needs.plan.outputs.commit }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        with:
          step: run
          args: ${{ inputs.args }}
          command: ${{ inputs.command }}
          junit: ${{ inputs.junit }}
          shard: ${{ matrix.shard }}
          cache: ${{ inputs.cache }}
          image-cache: ${{ inputs.image-cache }}
          registry: ${{ inputs.registry }}
          registry-user: ${{ secrets.registry-user }}
          registry-password: ${{ secrets.registry-password }}
          prefix: ${{ needs.plan.outputs.prefix }}
  report:
    needs: [plan, shard]
    if: always() && needs.plan.result == 'success'
    outputs:
      artifact: ${{ steps.report.outputs.artifact }}
    runs-on: ${{ startsWith(inputs.runner, '[') && fromJSON(inputs.runner) || inputs.runner }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/checkout@v7
        with:
          repository: ${{ needs.plan.outputs.repository }}
          ref: ${{ needs.plan.outputs.commit }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        id: report
        with:
          step: report
          prefix: ${{ needs.plan.outputs.prefix }}
          artifact: ${{ inputs.artifact }}
