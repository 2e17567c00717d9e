name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The .deb needs the glibc that it was built with, or a later one.
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/prepare
      - run: make release
      - name: Check that the tag names this version
        run: test "$(target/release/sysvshim --version)" = "sysvshim ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/publish/
          if-no-files-found: error

  draft:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: files
      - name: Make a draft release, for a maintainer to publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" files/* --draft --verify-tag --notes "CHANGELOG.md lists the changes."
