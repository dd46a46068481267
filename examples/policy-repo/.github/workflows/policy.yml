name: policy

# Never `pull_request_target`: it would give a fork's pull request the secrets below.
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  CALLGATE_REPOSITORY: ${{ vars.CALLGATE_REPOSITORY }}
  CALLGATE_COMMIT: ${{ vars.CALLGATE_COMMIT }}

jobs:
  # Needs no secret, so it runs for every pull request.
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install callgate
        run: cargo install --locked --git "$CALLGATE_REPOSITORY" --rev "$CALLGATE_COMMIT" callgate
      - name: Check the bundle
        run: callgate check
      - name: Run the cases
        run: callgate test

  # The export holds real calls, and the report quotes some: never for a fork, and never in a public repository.
  diff:
    if: >-
      github.event_name == 'pull_request' && github.event.repository.private &&
      github.event.pull_request.head.repo.full_name == github.repository
    needs: test
    runs-on: ubuntu-latest
    environment: audit-log
    steps:
      - uses: actions/checkout@v5
        with:
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - name: Install callgate
        run: cargo install --locked --git "$CALLGATE_REPOSITORY" --rev "$CALLGATE_COMMIT" callgate
      - name: Fetch the export
        env:
          EXPORT_URL: ${{ secrets.CALLGATE_EXPORT_URL }}
        run: curl --fail --silent --show-error --output "$RUNNER_TEMP/export.jsonl" "$EXPORT_URL"
      - name: Verify the export
        env:
          LOG_KEY: ${{ vars.CALLGATE_LOG_KEY }}
        run: callgate log verify "$RUNNER_TEMP/export.jsonl" --key "$LOG_KEY"
      - name: Measure the change
        run: |
          callgate diff candidate "$RUNNER_TEMP/export.jsonl" --base base \
            --format markdown --fail-on allowed >> "$GITHUB_STEP_SUMMARY"
      - name: Delete the export
        if: always()
        run: rm -f "$RUNNER_TEMP/export.jsonl"
