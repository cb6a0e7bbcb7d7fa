# Prometheus alert rules. They expect the admin ports to be scraped as the job "wiltkey-relay".
groups:
  - name: wiltkey-relay
    rules:
      - alert: RelayDown
        expr: up{job="wiltkey-relay"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer on its admin port."
      - alert: RelayNotReady
        expr: wiltkey_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nobody can log in to {{ $labels.instance }}. Its /readyz says why."
      - alert: RelayHoldsMailInMemory
        expr: wiltkey_queued_messages{tier="memory"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has accepted mail that the store fails to take. Mend the store before any restart."
      - alert: RelayRefusesMail
        expr: sum by (instance, reason) (rate(wiltkey_message_refusals_total{reason=~"busy|storage_full|store_unavailable"}[5m])) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses mail ({{ $labels.reason }}), and the app does not tell its senders."
      - alert: RelayDegraded
        expr: wiltkey_healthy == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.instance }}. Its /readyz says what follows."
      - alert: RelayStoreErrors
        expr: rate(wiltkey_store_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.store }} keep failing on {{ $labels.instance }}. The log has the cause."
      - alert: RelayStorageFilling
        expr: sum without (tier) (wiltkey_storage_used_bytes) / wiltkey_storage_limit_bytes > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Storage is {{ $value | humanizePercentage }} full, and files are refused from 80%. See `wiltkey-relay top`."
      - alert: RelaySocketsRunningOut
        expr: wiltkey_sockets / wiltkey_sockets_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its sockets."
      - alert: RelaySlow
        expr: histogram_quantile(0.99, rate(wiltkey_delivery_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One live message in a hundred spends over 100 ms in {{ $labels.instance }}."
      - alert: RelayRestarting
        expr: changes(process_start_time_seconds{job="wiltkey-relay"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
      - alert: RelayPanics
        expr: increase(wiltkey_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A fault in {{ $labels.instance }} ended a connection. The log has it."
      - alert: RelayPushesFailing
        expr: sum without (result) (rate(wiltkey_pushes_total{result=~"failed|dropped"}[10m])) / sum without (result) (rate(wiltkey_pushes_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the wake-ups from {{ $labels.instance }} fail."
      - alert: RelayBridgeDown
        expr: min by (job) (wiltkey_bridge_links{state="down"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No node is linked to all the relays in WK_BRIDGE_PEERS."
