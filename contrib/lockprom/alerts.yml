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

      # A call with no deadline never fails, so its attempts count too.
      - alert: LockStoreUnavailable
        expr: |
          sum by (job, group) (rate(lock_store_errors_total[2m])) > 0
          or
          sum by (job, group) (rate(lock_failures_total{cause="unavailable"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot reach the store for locks in group {{ $labels.group }}."

      # A delay is over in seconds, but the store may have lost data, so one delay fires the alert.
      - alert: LockDelayed
        expr: sum by (job, group, cause) (increase(lock_delays_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} met a lock delay ({{ $labels.cause }}) in group {{ $labels.group }}; work that was done once may run again."

      # No retry cures these errors, and a job may ask only once a day, so one call fires the alert.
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

      - alert: LockRenewalsLate
        expr: histogram_quantile(0.99, sum by (job, group, le) (rate(lock_renewal_delay_seconds_bucket[2m]))) > 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the renewals of {{ $labels.job }} in group {{ $labels.group }} are more than a second late."

      # The next three do not suit groups that hold and wait by design, as leaders
      # and their standbys do. Leave those out with a matcher such as group!="leader".
      - alert: LockHeldLong
        expr: max by (job, group) (lock_longest_hold_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has held a lock in group {{ $labels.group }} for over 10 minutes."

      - alert: LockWaitsSlow
        expr: histogram_quantile(0.99, sum by (job, group, le) (rate(lock_acquire_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the calls of {{ $labels.job }} in group {{ $labels.group }} take more than 5 seconds."

      # A call is timed only when it ends, so LockWaitsSlow misses one that never does.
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
