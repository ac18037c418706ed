version: "2"

run:
  build-tags: [workload]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # Data flows one way: probes, trace, analysis, report, output.
    depguard:
      rules:
        ebpf:
          files: ["!**/probes/**", "!**/test/**"]
          deny:
            - { pkg: github.com/cilium/ebpf, desc: only probes knows of BPF }
        trace:
          files: ["${base-path}/trace/**", "!$test"]
          deny:
            - { pkg: qtrace/probes, desc: trace depends on no other part }
            - { pkg: qtrace/report, desc: trace depends on no other part }
            - { pkg: qtrace/analysis, desc: trace depends on no other part }
            - { pkg: qtrace/output, desc: trace depends on no other part }
            - { pkg: qtrace/alloc, desc: trace depends on no other part }
        probes:
          files: ["${base-path}/probes/**", "!$test"]
          deny:
            - { pkg: qtrace/report, desc: probes only makes events }
            - { pkg: qtrace/analysis, desc: probes only makes events }
            - { pkg: qtrace/output, desc: probes only makes events }
            - { pkg: qtrace/alloc, desc: probes only makes events }
        analysis:
          files: ["${base-path}/analysis/**", "!$test"]
          deny:
            - { pkg: qtrace/probes, desc: analysis sees only events }
            - { pkg: qtrace/output, desc: analysis sees only events }
            - { pkg: qtrace/alloc, desc: analysis sees only events }
            - { pkg: os, desc: analysis does no I/O }
        ledger:
          files: ["${base-path}/analysis/internal/ledger/**"]
          deny:
            - { pkg: qtrace/analysis, desc: the ledger knows no rule and no section }
        findings:
          files: ["${base-path}/analysis/internal/findings/**"]
          deny:
            - { pkg: qtrace/analysis/internal/rules, desc: findings knows no rule }
            - { pkg: qtrace/analysis/internal/sections, desc: findings knows no section }
        rules:
          files: ["${base-path}/analysis/internal/rules/**"]
          deny:
            - { pkg: qtrace/analysis/internal/sections, desc: rules and sections share only the ledger }
        sections:
          files: ["${base-path}/analysis/internal/sections/**"]
          deny:
            - { pkg: qtrace/analysis/internal/rules, desc: rules and sections share only the ledger }
            - { pkg: qtrace/analysis/internal/findings, desc: only rules make findings }
        report:
          files: ["${base-path}/report/**", "!$test"]
          deny:
            - { pkg: qtrace/analysis, desc: report has no engine }
            - { pkg: qtrace/probes, desc: report has no engine }
            - { pkg: qtrace/output, desc: report renders nothing }
            - { pkg: qtrace/alloc, desc: alloc is a library of its own }
            - { pkg: os, desc: report does no I/O }
        leaves:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - { pkg: qtrace/probes, desc: internal has only leaves }
            - { pkg: qtrace/analysis, desc: internal has only leaves }
            - { pkg: qtrace/report, desc: internal has only leaves }
            - { pkg: qtrace/output, desc: internal has only leaves }
            - { pkg: qtrace/alloc, desc: internal has only leaves }
        output:
          files: ["${base-path}/output/**", "!$test"]
          deny:
            - { pkg: qtrace/probes, desc: output sees only reports and events }
            - { pkg: qtrace/alloc, desc: output sees only reports and events }
        alloc:
          files: ["${base-path}/alloc/**", "!$test"]
          deny:
            - { pkg: qtrace/probes, desc: alloc is a library of its own }
            - { pkg: qtrace/trace, desc: alloc is a library of its own }
            - { pkg: qtrace/report, desc: alloc is a library of its own }
            - { pkg: qtrace/analysis, desc: alloc is a library of its own }
            - { pkg: qtrace/output, desc: alloc is a library of its own }
    errcheck:
      # Their callers write to a terminal, or to a buffer whose flush is checked.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocognit:
      min-complexity: 40
    govet:
      enable: [nilness, sortslice, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [qtrace]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
