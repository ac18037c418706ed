# Prometheus alert rules for `qtrace serve`. Name this file under rule_files.
# They expect the scrape job to be called qtrace.
groups:
  - name: qtrace
    rules:
      - alert: QtraceDatapathFaults
        expr: sum without (severity) (increase(qtrace_findings_total{rule="datapath-fault"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: RDMA queues on {{ $labels.instance }} take page faults in the data path
          description: >-
            About {{ $value | printf "%.0f" }} faults in 10 minutes. On the host, `qtrace top` names the
            process and the queue, and `qtrace explain datapath-fault` gives the fix.

      # The second half makes the series start at zero, so that increase() sees the first fault.
      - record: instance:qtrace_slow_faults:total
        expr: >-
          sum by (job, instance) (
            qtrace_stall_seconds_count{phase="datapath", kind!~"mr|devx|uar"}
            - ignoring (le) qtrace_stall_seconds_bucket{le="0.001"}
          )
          or 0 * max by (job, instance) (qtrace_info)

      - alert: QtraceSlowFaults
        expr: increase(instance:qtrace_slow_faults:total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A page fault stalled the RDMA data path on {{ $labels.instance }} for over a millisecond
          description: >-
            About {{ $value | printf "%.0f" }} such faults in 10 minutes. Look for swap, memory pressure
            and the compaction of huge pages; the cause label of qtrace_faults_total says which.
            With `serve --snapshots DIR --trigger 1ms`, `qtrace report` on the newest file in DIR gives the reason.

      - alert: QtraceMemoryError
        # A fault that is still stuck is not yet in the counter.
        expr: >-
          increase(qtrace_findings_total{severity="error"}[10m]) > 0
          or qtrace_live_findings{rule="stuck-fault"} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instance }}"
          description: >-
            A process crashed, hangs in a fault, may send stale data, or could not pin memory.
            `qtrace explain {{ $labels.rule }}` gives the mechanism and the fix.
            With `serve --snapshots DIR --trigger error`, DIR has a recording of the 30 seconds before.

      - alert: QtraceMemoryWarning
        expr: >-
          increase(qtrace_findings_total{severity="warning", rule!="datapath-fault"}[10m]) > 0
          or qtrace_live_findings{severity="warning", rule=~"dontfork-leak|vma-pressure|pin-leak"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.rule }} on {{ $labels.instance }}"
          description: On the host, `qtrace top` names the process, and `qtrace explain {{ $labels.rule }}` gives the fix.

      - alert: QtraceMemlockNearLimit
        expr: qtrace_memlock_used_ratio > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A process on {{ $labels.instance }} has pinned {{ $value | humanizePercentage }} of its memlock limit
          description: >-
            Its next registration or queue may be refused. On the host, `qtrace top --sort pinned` names the
            process, and Enter shows the call sites that hold the memory.

      - alert: QtraceSlowRegistrations
        expr: sum by (job, instance) (rate(qtrace_control_call_seconds_sum{object="mr"}[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Processes on {{ $labels.instance }} keep spending time on registrations
          description: >-
            {{ $value | printf "%.2f" }} seconds of each second go to register and deregister memory. On the host,
            `qtrace top --sort registrations` names the process, and Enter shows its call sites.

      - alert: QtraceSnapshotTaken
        expr: increase(qtrace_snapshots_total{result="written"}[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: qtrace on {{ $labels.instance }} has kept a recording in {{ $labels.directory }}
          description: >-
            On the host, run `qtrace report` on the newest file in {{ $labels.directory }}. Its name has the time and
            the trigger, and `journalctl -u qtrace` lists them all.

      - alert: QtraceSnapshotFailed
        expr: increase(qtrace_snapshots_total{result="failed"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: qtrace on {{ $labels.instance }} could not write a snapshot to {{ $labels.directory }}
          description: The disk may be full. `journalctl -u qtrace` has the reason. The trace and the metrics go on.

      - alert: QtraceLosingEvents
        expr: sum without (type) (increase(qtrace_lost_events_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: qtrace on {{ $labels.instance }} loses events, so its counts are too low
          description: Give `qtrace serve` a larger --ring-size, or fewer processes to trace.

      - alert: QtraceBlindSpot
        expr: qtrace_blind_spots_total > 0
        labels:
          severity: warning
        annotations:
          summary: qtrace on {{ $labels.instance }} could not see into a device or a process
          description: No faults there proves nothing. `journalctl -u qtrace` says what was missed, and `qtrace doctor` why.

      - alert: QtraceDown
        expr: up{job="qtrace"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: qtrace on {{ $labels.instance }} does not answer
          description: Nothing watches this host's RDMA queues. See `systemctl status qtrace`.
