name: Prepare
description: Adds to the Rust image what the project's scripts do not install themselves.

runs:
  using: composite
  steps:
    - shell: sh
      run: |
        rustup component add clippy rustfmt
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
    # The scripts fetch the oldest supported Rust and glibc 2.17 with it.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
