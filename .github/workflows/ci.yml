name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  grid:
    uses: ./.github/workflows/grid.yml
    with:
      repository: ${{ github.repository }}
      ref: ${{ github.sha }}
      shards: "4"
