groups:
  - name: callgate
    rules:
      - alert: CallgateDown
        expr: absent(callgate_store_up)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No node reports, so no call runs." }
      - alert: CallgateCannotRecord
        expr: callgate_store_up == 0
        for: 30s
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} refuses every call, because it cannot write the log." }
      - alert: CallgateDiskLow
        expr: callgate_disk_low == 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "The log's disk on {{ $labels.instance }} is nearly full. See callgate log status." }
      - alert: CallgateReloadFailed
        expr: callgate_reload_failed == 1
        for: 1m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.instance }} refused a bundle, and the old policy is still active." }
      - alert: CallgateUpstreamDown
        expr: callgate_upstream_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.instance }} cannot reach {{ $labels.upstream }}." }
      - alert: CallgateUpkeepFailed
        expr: callgate_upkeep_failed == 1
        labels: { severity: ticket }
        annotations: { summary: "The last checkpoint or round of retention failed. Run callgate log status." }
      - alert: CallgateMirrorStale
        expr: callgate_mirror_age_seconds > 3600
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "The copy of {{ $labels.source }} is over an hour old." }
      - alert: CallgateSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(callgate_commit_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "One commit in a hundred takes over 100 ms." }
      - alert: CallgateApprovalsWaiting
        expr: max(callgate_pending_approvals) > 20
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "Over 20 calls wait for a person." }
      - alert: CallgateManyDenials
        expr: sum(rate(callgate_decisions_total{decision="deny"}[10m])) / sum(rate(callgate_decisions_total[10m])) > 0.2
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Over a fifth of all calls are denied." }
