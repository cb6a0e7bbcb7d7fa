version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets:
      - std-error-handling
      - common-false-positives
    rules:
      # It is deprecated for trusting its peer, which in a test is our own relay.
      - path: _test\.go
        linters: [staticcheck]
        text: ws.ReadFrame is deprecated
formatters:
  enable:
    - gofmt
