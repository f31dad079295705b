# Copy to .github/workflows/, with replay.sh, spanreel.yml and your exported sessions in ci/.
name: replay
on: pull_request
permissions:
  contents: read
jobs:
  replay:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - name: Install Spanreel and the agent
        run: pip install -r requirements.txt
      - name: Start the agent, with tools that point at test systems
        run: |
          python -m your_agent --port 9999 &
          curl --fail --silent --retry 30 --retry-delay 1 --retry-connrefused \
            http://127.0.0.1:9999/.well-known/agent-card.json
      - run: ci/replay.sh http://127.0.0.1:9999 ci/sessions replay.xml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: replay
          path: replay.xml
