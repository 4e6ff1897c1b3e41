# Alert rules for the metrics of lockprom. Add this file to rule_files.
# The windows suit a scrape interval of 30 seconds or less.
groups:
  - name: locker
    rules:
      - alert: LockLost
        expr: sum by (job, group) (increase(lock_lost_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lost a lock in group {{ $labels.group }}; two holders may have overlapped."

      - alert: LockStoreUnavailable
        expr: sum by (job, group) (rate(lock_failures_total{cause="unavailable"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot reach the store for locks in group {{ $labels.group }}."

      # These do not mend themselves, and a job may ask only once a day, so one is enough.
      - alert: LockCallsRejected
        expr: sum by (job, group, cause) (increase(lock_failures_total{cause=~"invalid|unsupported|refused"}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Calls of {{ $labels.job }} in group {{ $labels.group }} are {{ $labels.cause }}; check options, password and ACL."

      - alert: LockRenewalsFailing
        expr: sum by (job, group) (rate(lock_renewal_failures_total[2m])) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps failing to renew locks in group {{ $labels.group }}, and may lose them."

      # The next two do not suit groups that wait by design, as standbys do for
      # a leader. Leave those out with a matcher such as group!="leader".
      - alert: LockWaitsSlow
        expr: histogram_quantile(0.99, sum by (job, group, le) (rate(lock_acquire_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the calls of {{ $labels.job }} in group {{ $labels.group }} take more than 5 seconds."

      # A call with no deadline never fails, so no other rule sees it wait.
      - alert: LockWaitersStuck
        expr: |
          sum by (job, group) (lock_wait_queue_size) > 0
          unless
          sum by (job, group) (rate(lock_acquire_duration_seconds_count{result="ok"}[5m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Calls of {{ $labels.job }} wait in group {{ $labels.group }}, and none gets its lock."
