rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - name: the first loss fires, and a restart does not
    interval: 1m
    input_series:
      - series: 'lock_lost_total{job="shop", group="stock"}'
        values: 0x4 1x15
      - series: 'lock_lost_total{job="shop", group="restarted"}'
        values: 7x4 0x15
    alert_rule_test:
      - eval_time: 4m
        alertname: LockLost
        exp_alerts: []
      - eval_time: 5m
        alertname: LockLost
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: critical}
            exp_annotations:
              summary: shop lost a lock in group stock; two holders may have overlapped.
      - eval_time: 12m
        alertname: LockLost
        exp_alerts: []

  - name: an outage fires, and a blip or contention does not
    interval: 1m
    input_series:
      - series: 'lock_failures_total{job="shop", group="stock", cause="unavailable"}'
        values: 0+5x10
      - series: 'lock_failures_total{job="shop", group="blip", cause="unavailable"}'
        values: 0x2 9x8
      - series: 'lock_failures_total{job="shop", group="hot", cause="busy"}'
        values: 0+99x10
    alert_rule_test:
      - eval_time: 2m
        alertname: LockStoreUnavailable
        exp_alerts: []
      - eval_time: 6m
        alertname: LockStoreUnavailable
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: critical}
            exp_annotations:
              summary: shop cannot reach the store for locks in group stock.

  - name: one delayed call fires with its cause, for five minutes
    interval: 1m
    input_series:
      - series: 'lock_delays_total{job="shop", group="stock", cause="failover"}'
        values: 0x2 1x12
      - series: 'lock_delays_total{job="shop", group="stock", cause="restart"}'
        values: 4x15
    alert_rule_test:
      - eval_time: 2m
        alertname: LockDelayed
        exp_alerts: []
      - eval_time: 3m
        alertname: LockDelayed
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: warning, cause: failover}
            exp_annotations:
              summary: shop met a lock delay (failover) in group stock; work that was done once may run again.
      - eval_time: 10m
        alertname: LockDelayed
        exp_alerts: []

  - name: one refusal fires, and contention does not
    interval: 1m
    input_series:
      - series: 'lock_failures_total{job="shop", group="stock", cause="refused"}'
        values: 0x2 1x8
      - series: 'lock_failures_total{job="shop", group="stock", cause="busy"}'
        values: 0+99x10
    alert_rule_test:
      - eval_time: 2m
        alertname: LockCallsRejected
        exp_alerts: []
      - eval_time: 3m
        alertname: LockCallsRejected
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: warning, cause: refused}
            exp_annotations:
              summary: Calls of shop in group stock are refused; check options, password and ACL.

  - name: lasting renewal failures fire, and one does not
    interval: 1m
    input_series:
      - series: 'lock_renewal_failures_total{job="shop", group="stock"}'
        values: 0+2x10
      - series: 'lock_renewal_failures_total{job="shop", group="blip"}'
        values: 0x2 1x8
    alert_rule_test:
      - eval_time: 2m
        alertname: LockRenewalsFailing
        exp_alerts: []
      - eval_time: 6m
        alertname: LockRenewalsFailing
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: warning}
            exp_annotations:
              summary: shop keeps failing to renew locks in group stock, and may lose them.

  - name: 2% of slow calls fire, and 0.5% do not
    interval: 1m
    input_series:
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="stock", le="5"}'
        values: 0+980x20
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="stock", le="10"}'
        values: 0+1000x20
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="stock", le="+Inf"}'
        values: 0+1000x20
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="quick", le="5"}'
        values: 0+995x20
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="quick", le="10"}'
        values: 0+1000x20
      - series: 'lock_acquire_duration_seconds_bucket{job="shop", group="quick", le="+Inf"}'
        values: 0+1000x20
    alert_rule_test:
      - eval_time: 9m
        alertname: LockWaitsSlow
        exp_alerts: []
      - eval_time: 15m
        alertname: LockWaitsSlow
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: warning}
            exp_annotations:
              summary: Over 1% of the calls of shop in group stock take more than 5 seconds.

  - name: a queue that stands fires, and one that moves or is empty does not
    interval: 1m
    input_series:
      - series: 'lock_wait_queue_size{job="shop", group="stock"}'
        values: 3x20
      - series: 'lock_acquire_duration_seconds_count{job="shop", group="stock", result="ok"}'
        values: 8x20
      - series: 'lock_wait_queue_size{job="shop", group="moving"}'
        values: 3x20
      - series: 'lock_acquire_duration_seconds_count{job="shop", group="moving", result="ok"}'
        values: 0+8x20
      - series: 'lock_wait_queue_size{job="shop", group="idle"}'
        values: 0x20
      - series: 'lock_acquire_duration_seconds_count{job="shop", group="idle", result="ok"}'
        values: 8x20
    alert_rule_test:
      - eval_time: 4m
        alertname: LockWaitersStuck
        exp_alerts: []
      - eval_time: 10m
        alertname: LockWaitersStuck
        exp_alerts:
          - exp_labels: {job: shop, group: stock, severity: warning}
            exp_annotations:
              summary: Calls of shop wait in group stock, and none gets its lock.
