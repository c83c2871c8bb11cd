name: pytest-youbencha
description: Tells whether a pull request's change to AGENTS.md, a skill or an MCP server helps.

inputs:
  args:
    description: The paths to run and then any options, as `yb compare` takes them.
    default: .ber/bench
  agent-cli:
    description: npm packages to install, each with its version, such as @openai/codex@0.177.3.
    default: ""
  requirements:
    description: A requirements file for what your conftest.py and your own evaluators import.
    default: ""
  against:
    description: The revision to compare with. On a pull request it is the merge base by default.
    default: ""
  max-cost:
    description: The most that one run may spend, in US dollars.
    default: "20"
  max-cost-increase:
    description: Fail a comparison that shows an attempt to cost this much more, such as 25%.
    default: ""
  stop-early:
    description: Whether a comparison starts no more trials once its verdict is settled.
    default: "false"
  sandbox:
    description: A sandbox in place of that of your files, which is `auto` unless they name one.
    default: ""
  comment:
    description: Whether to keep one comment with the report on the pull request.
    default: "true"
  github-token:
    description: The token for that comment. No other step gets it.
    default: ${{ github.token }}
  name:
    description: Names the caches, the artifact and the comment. Each job needs its own.
    default: evals
  python-version:
    description: The Python that runs the plugin. The job's own Python is left as it is.
    default: "3.12"

outputs:
  folder:
    description: The folder with report.md, report.html, summary.json, junit.xml and the trials.
    value: ${{ runner.temp }}/youbencha/out

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        REQUIREMENTS: ${{ inputs.requirements }}
        AGENT_CLI: ${{ inputs.agent-cli }}
      run: |
        venv=$RUNNER_TEMP/youbencha/venv
        "$PYTHON" -m venv "$venv"
        "$venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH" ${REQUIREMENTS:+-r "$REQUIREMENTS"}
        set -f
        for package in $AGENT_CLI; do
          # npm 12 skips install scripts, without which Claude Code and opencode are placeholders.
          name=$(sed 's/\(.\)@.*/\1/' <<<"$package")
          npm install --global --allow-scripts="$name" "$package"
        done

    - name: Set up the sandbox
      if: runner.os == 'Linux' && contains(fromJSON('["", "auto", "bubblewrap"]'), inputs.sandbox)
      shell: bash
      run: |
        # Where bubblewrap cannot be had, `auto` takes Landlock, or the run is refused.
        sudo -n true 2>/dev/null || exit 0
        if ! command -v bwrap >/dev/null && command -v apt-get >/dev/null; then
          sudo apt-get update -q
          sudo apt-get install -qy bubblewrap
        fi
        # Ubuntu 24.04 keeps ordinary users from making the namespaces that bubblewrap needs.
        restriction=kernel.apparmor_restrict_unprivileged_userns
        if [ "$(sysctl -n "$restriction" 2>/dev/null)" = 1 ]; then
          sudo sysctl -w "$restriction=0" || true
        fi

    # A step restores one cache, and prefers the pull request's own. So each branch has its own
    # keys, and the stores are unpacked into one folder.
    - name: Restore the default branch's store
      if: github.ref_name != github.event.repository.default_branch
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/youbencha/store
        key: yb-store-none
        restore-keys: "yb-store:${{ inputs.name }}:${{ github.event.repository.default_branch }}:"

    - name: Restore the base's store
      if: github.base_ref && github.base_ref != github.event.repository.default_branch
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/youbencha/store
        key: yb-store-none
        restore-keys: "yb-store:${{ inputs.name }}:${{ github.base_ref }}:"

    - name: Restore this branch's store
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/youbencha/store
        key: yb-store-none
        # The keys of release 1.1.0 name no branch.
        restore-keys: |
          yb-store:${{ inputs.name }}:${{ github.ref_name }}:
          yb-store:${{ inputs.name }}:

    - id: environments
      name: Restore the environments
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/youbencha/cache/environments
        key: yb-environments:${{ inputs.name }}:${{ runner.os }}-${{ runner.arch }}:none
        restore-keys: "yb-environments:${{ inputs.name }}:${{ runner.os }}-${{ runner.arch }}:"

    - id: trials
      name: Run the trials
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        AGAINST: ${{ inputs.against || github.event.merge_group.base_sha }}
        MAX_COST: ${{ inputs.max-cost }}
        MAX_COST_INCREASE: ${{ inputs.max-cost-increase }}
        STOP_EARLY: ${{ inputs.stop-early }}
        SANDBOX: ${{ inputs.sandbox }}
      run: |
        home=$RUNNER_TEMP/youbencha
        out=$home/out
        rm -rf "$out"
        mkdir -p "$out"
        if [ "$GITHUB_EVENT_NAME" = pull_request_target ] &&
          [ "$(git rev-parse HEAD)" = "$GITHUB_SHA" ]; then
          echo "::error::This checkout is the base, and lacks the change. Run on pull_request."
          exit 1
        fi
        if [ -n "$AGAINST$GITHUB_BASE_REF" ]; then
          gate=(--yb-against="${AGAINST:-origin/$GITHUB_BASE_REF...}")
          if [ -n "$MAX_COST_INCREASE" ]; then
            gate+=(--yb-max-cost-increase="$MAX_COST_INCREASE")
          fi
          if [ "$STOP_EARLY" = true ]; then
            gate+=(--yb-stop-early)
          fi
        else
          # This stores the control for pull requests. A task that fails is no fault of the push.
          gate=(--control-only)
        fi
        # xargs splits the text as a shell would, and expands nothing.
        xargs printf '%s\0' <<<"$ARGS" >"$home/args"
        # The paths go first, and the options last, where they win over ours.
        paths=() args=()
        while IFS= read -r -d '' word; do
          if [[ ${#args[@]} -gt 0 || $word == -* ]]; then
            args+=("$word")
          elif [ -n "$word" ]; then
            paths+=("$word")
          fi
        done <"$home/args"
        # Unlike pytest itself, this needs none of the plugins that the project's unit tests use.
        YB_CACHE_DIR=$home/cache "$home/venv/bin/yb" compare "${paths[@]}" --yes "${gate[@]}" \
          ${SANDBOX:+--yb-sandbox="$SANDBOX"} --yb-max-cost="$MAX_COST" --yb-store="$home/store" \
          --yb-workspace-dir="$out/trials" --yb-delete-workspace --yb-summary="$out/summary.json" \
          --junitxml="$out/junit.xml" --html="$out/report.html" "${args[@]}"

    - id: report
      name: Write the report
      if: always()
      shell: bash
      env:
        OUTCOME: ${{ steps.trials.outcome }}
      run: |
        home=$RUNNER_TEMP/youbencha
        out=$home/out
        mkdir -p "$out"
        if [ -d "$home/store" ]; then
          # A claim means nothing on another machine.
          rm -rf "$home/store/claims"
          echo "has-store=true" >>"$GITHUB_OUTPUT"
        fi
        if [ -d "$home/cache/environments" ]; then
          built=$(printf '%s\n' "$home"/cache/environments/* | git hash-object --stdin)
          echo "environments=${built:0:16}" >>"$GITHUB_OUTPUT"
        fi
        if [ -f "$out/summary.json" ]; then
          # Exit code 1 is a gate that did not hold, which has failed the job already.
          "$home/venv/bin/yb" report --from "$out/summary.json" -o "$out/report.md" || [ $? -eq 1 ]
        elif [ "$OUTCOME" = success ]; then
          echo "The agent would read the same instructions as on the base, so no trial ran." >"$out/report.md"
          echo "quiet=true" >>"$GITHUB_OUTPUT"
        else
          echo "The trials gave no verdict. The job's log says why." >"$out/report.md"
        fi
        cat "$out/report.md" >>"$GITHUB_STEP_SUMMARY"

    - name: Save the store
      # What was paid for is kept after a failure too.
      if: always() && steps.report.outputs.has-store && !steps.report.outputs.quiet
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/youbencha/store
        key: yb-store:${{ inputs.name }}:${{ github.ref_name }}:${{ github.run_id }}-${{ github.run_attempt }}

    - name: Save the environments
      if: >-
        always() && steps.report.outputs.environments &&
        !endsWith(steps.environments.outputs.cache-matched-key, steps.report.outputs.environments)
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/youbencha/cache/environments
        key: yb-environments:${{ inputs.name }}:${{ runner.os }}-${{ runner.arch }}:${{ steps.report.outputs.environments }}

    - name: Upload the results
      # Enterprise Server lacks this version, and github.com refuses the one that it has.
      if: always() && (github.server_url == 'https://github.com' || endsWith(github.server_url, '.ghe.com'))
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        overwrite: true
        include-hidden-files: true
        path: ${{ runner.temp }}/youbencha/out

    - name: Comment
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event.pull_request.html_url }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        NAME: ${{ inputs.name }}
        QUIET: ${{ steps.report.outputs.quiet }}
      run: |
        home=$RUNNER_TEMP/youbencha
        # The verdict is the gate's alone, so a comment that cannot be posted is only a warning.
        "$home/venv/bin/yb" comment "$home/out/report.md" --on "$PULL_REQUEST" --name "$NAME" \
          ${QUIET:+--update-only} ||
          echo "::warning::No comment was posted. The job needs 'pull-requests: write'."
