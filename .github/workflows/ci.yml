name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: .ci/run
  changes:
    runs-on: ubuntu-24.04
    outputs:
      parts: ${{ steps.parts.outputs.parts }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - id: parts
        shell: bash
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
          TRUNK: origin/${{ github.event.repository.default_branch }}
        run: |
          # A new branch has no earlier commit, and a forced push has lost it.
          git cat-file -e "$BASE" || BASE=$TRUNK
          parts=$(git diff --name-only --no-renames "$BASE...HEAD" | python3 -m tests.parts)
          echo "parts=$parts" >> "$GITHUB_OUTPUT"
  slow:
    needs: changes
    if: ${{ needs.changes.outputs.parts != '[]' }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.changes.outputs.parts) }}
    steps:
      - uses: actions/checkout@v7
      - run: ci/install-test-packages openssh-server podman
      - run: make test-all PART=${{ matrix.part }}
  grid:
    uses: ./.github/workflows/grid.yml
    with:
      repository: ${{ github.repository }}
      ref: ${{ github.sha }}
      args: --grid repro/matrix.toml
      shards: "4"
