# Plans a grid, runs its shards side by side, and publishes the whole. See docs/ci.md.
name: MPI grid
on:
  workflow_call:
    inputs:
      repository:
        description: Where mpi-matrix is, as OWNER/NAME
        type: string
        required: true
      ref:
        type: string
        default: main
      args:
        description: The selection, as for `mpi-matrix run`
        type: string
        default: ""
      shards:
        type: string
        default: ""
permissions:
  contents: read
jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ inputs.repository }}
          ref: ${{ inputs.ref }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        id: plan
        with:
          step: plan
          args: ${{ inputs.args }}
          shards: ${{ inputs.shards }}
  shard:
    needs: plan
    name: shard ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ inputs.repository }}
          ref: ${{ inputs.ref }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        with:
          step: run
          args: ${{ inputs.args }}
          shard: ${{ matrix.shard }}
  report:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ inputs.repository }}
          ref: ${{ inputs.ref }}
          path: .mpi-matrix
      - uses: ./.mpi-matrix
        with:
          step: report
