name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    # Debian, because the browser tests use its Chromium.
    container: python:3.15
    steps:
      - uses: actions/checkout@v6
      - run: bash .ci/run
