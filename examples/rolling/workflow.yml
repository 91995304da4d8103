# For .github/workflows. It comments the plan on each pull request, rolls that very plan out on merge, and looks for
# drift every night.
# The runner needs tfleet, Terraform and your tools, the backend's credentials, and the hosts' SSH key.
name: fleet
on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  actions: read
  contents: read
  pull-requests: write

env:
  GH_TOKEN: ${{ github.token }}
  PULL: ${{ github.event.number }}
  BRANCH: ${{ github.head_ref }}
  COMMIT: ${{ github.event.pull_request.head.sha }}
  PLAN: plan-${{ github.event.number }}
  # A saved plan holds every secret of the state, and whoever can read the repository can fetch its artifacts.
  PLAN_PASSPHRASE: ${{ secrets.PLAN_PASSPHRASE }}

jobs:
  plan:
    # Planning runs the branch's code with your credentials, so a fork gets no plan.
    if: github.event.action != 'closed' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Plan
        run: |
          tfleet provider install
          tfleet plan --format markdown --out "$RUNNER_TEMP/plan" >"$RUNNER_TEMP/comment.md"
          openssl enc -aes-256-cbc -pbkdf2 -pass env:PLAN_PASSPHRASE -in "$RUNNER_TEMP/plan" -out "$RUNNER_TEMP/plan.enc"
      - name: Comment
        if: always()
        run: test ! -s "$RUNNER_TEMP/comment.md" || gh pr comment "$PULL" --body-file "$RUNNER_TEMP/comment.md"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PLAN }}
          path: ${{ runner.temp }}/plan.enc
          overwrite: true

  apply:
    if: github.event.pull_request.merged
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.merge_commit_sha }}
      # Any run may upload an artifact of this name, so only this workflow's run for the merged commit counts.
      - name: Fetch the plan that was reviewed
        run: |
          workflow=$(basename "${GITHUB_WORKFLOW_REF%%@*}")
          run=$(gh api --method GET "repos/$GITHUB_REPOSITORY/actions/workflows/$workflow/runs" \
            -f event=pull_request -f status=success -f branch="$BRANCH" -f head_sha="$COMMIT" \
            --jq 'first(.workflow_runs[] | select(.head_repository.id == .repository.id) | .id)')
          gh run download "${run:?no run has planned this commit}" --name "$PLAN" --dir "$RUNNER_TEMP"
      # It waits for tfleet's lock, since GitHub's `concurrency` would cancel a waiting merge when another arrives.
      # A stale plan stops it with nothing touched. If it stops half way, running the job again finishes the work.
      - name: Roll out
        run: |
          tfleet provider install
          openssl enc -d -aes-256-cbc -pbkdf2 -pass env:PLAN_PASSPHRASE -in "$RUNNER_TEMP/plan.enc" -out "$RUNNER_TEMP/plan"
          tfleet up --outdated --yes --lock-timeout 2h --plan "$RUNNER_TEMP/plan"

  drift:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Find hosts that are outdated, or were changed by hand
        run: tfleet status --drift
