# For `promtool test rules`: each alert fires on its cause alone, and ends after it.
rule_files: [../../packaging/qtrace.rules.yml]
tests:
  - name: one lap of faults
    interval: 1m
    input_series:
      - series: qtrace_findings_total{job="qtrace", instance="a", rule="datapath-fault", severity="warning"}
        values: 0 0 0 128x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceDatapathFaults"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: a slow fault in a series that is new
    interval: 1m
    input_series:
      - series: qtrace_info{job="qtrace", instance="a"}
        values: 1x20
      - series: qtrace_stall_seconds_count{job="qtrace", instance="a", kind="sq", phase="datapath"}
        values: _x3 128x17
      - series: qtrace_stall_seconds_bucket{job="qtrace", instance="a", kind="sq", phase="datapath", le="0.001"}
        values: _x3 127x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceSlowFaults"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: a snapshot, and then one that fails
    interval: 1m
    input_series:
      - series: qtrace_snapshots_total{job="qtrace", instance="a", directory="/var/lib/qtrace", result="written"}
        values: 0 0 0 1x30
      - series: qtrace_snapshots_total{job="qtrace", instance="a", directory="/var/lib/qtrace", result="failed"}
        values: 0x17 1x15
    promql_expr_test:
      - expr: count by (alertname, directory) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceSnapshotTaken", directory="/var/lib/qtrace"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{alertname="QtraceSnapshotFailed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 32m
        exp_samples: []

  - name: quick faults
    interval: 1m
    input_series:
      - series: qtrace_info{job="qtrace", instance="a"}
        values: 1x20
      - series: qtrace_stall_seconds_count{job="qtrace", instance="a", kind="sq", phase="datapath"}
        values: _x3 128x17
      - series: qtrace_stall_seconds_bucket{job="qtrace", instance="a", kind="sq", phase="datapath", le="0.001"}
        values: _x3 128x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []

  - name: a slow fault on the application's own data
    interval: 1m
    input_series:
      - series: qtrace_info{job="qtrace", instance="a"}
        values: 1x20
      - series: qtrace_stall_seconds_count{job="qtrace", instance="a", kind="mr", phase="datapath"}
        values: _x3 128x17
      - series: qtrace_stall_seconds_bucket{job="qtrace", instance="a", kind="mr", phase="datapath", le="0.001"}
        values: _x3 127x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []

  - name: a crashed child
    interval: 1m
    input_series:
      - series: qtrace_findings_total{job="qtrace", instance="a", rule="child-crash", severity="error"}
        values: 0 0 0 1x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceMemoryError"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: a thread that stays stuck
    interval: 1m
    input_series:
      - series: qtrace_live_findings{job="qtrace", instance="a", rule="stuck-fault", severity="error"}
        values: 0 0 0 1x15 0 0
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples: [{labels: '{alertname="QtraceMemoryError"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a spill
    interval: 1m
    input_series:
      - series: qtrace_findings_total{job="qtrace", instance="a", rule="dontfork-spill", severity="warning"}
        values: 0 0 0 1x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceMemoryWarning"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: a leak in a process that runs on
    interval: 1m
    input_series:
      - series: qtrace_live_findings{job="qtrace", instance="a", rule="dontfork-leak", severity="warning"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{alertname="QtraceMemoryWarning"}', value: 1}]

  - name: pinned memory that leaks
    interval: 1m
    input_series:
      - series: qtrace_live_findings{job="qtrace", instance="a", rule="pin-leak", severity="warning"}
        values: 1x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{alertname="QtraceMemoryWarning"}', value: 1}]

  - name: faults of the device
    interval: 1m
    input_series:
      - series: qtrace_findings_total{job="qtrace", instance="a", rule="device-fault", severity="warning"}
        values: 0 0 0 256x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceMemoryWarning"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: little memlock left
    interval: 1m
    input_series:
      - series: qtrace_memlock_used_ratio{job="qtrace", instance="a"}
        values: 0.85x6 0.95x8 0x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: [{labels: '{alertname="QtraceMemlockNearLimit"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: registrations without end
    interval: 1m
    input_series:
      - series: qtrace_control_call_seconds_sum{job="qtrace", instance="a", device="mlx5_0", object="mr", action="register"}
        values: 0+12x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{alertname="QtraceSlowRegistrations"}', value: 1}]

  - name: a large pool at start-up
    interval: 1m
    input_series:
      - series: qtrace_control_call_seconds_sum{job="qtrace", instance="a", device="mlx5_0", object="mr", action="register"}
        values: 0 0 90x18
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []

  - name: a note
    interval: 1m
    input_series:
      - series: qtrace_findings_total{job="qtrace", instance="a", rule="cold-buffer", severity="note"}
        values: 0 0 0 1x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []

  - name: lost events
    interval: 1m
    input_series:
      - series: qtrace_lost_events_total{job="qtrace", instance="a", type="fault"}
        values: 0 0 0 9x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="QtraceLosingEvents"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []

  - name: an unknown driver
    interval: 1m
    input_series:
      - series: qtrace_blind_spots_total{job="qtrace", instance="a"}
        values: 0 0 0 1x17
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{labels: '{alertname="QtraceBlindSpot"}', value: 1}]

  - name: no answer
    interval: 1m
    input_series:
      - series: up{job="qtrace", instance="a"}
        values: 1 1 0x18
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{alertname="QtraceDown"}', value: 1}]
