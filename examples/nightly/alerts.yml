groups:
  - name: nightkv
    rules:
      - alert: NightkvDown
        expr: up{job="nightkv"} == 0 or nightkv_loaded == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} is down, or has no version loaded"
      - alert: NightkvStoreVanished
        expr: |
          (max_over_time(nightkv_loaded[1d]) unless nightkv_loaded) and on (job, instance) up == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} no longer has the store {{ $labels.store }}"
      - alert: NightkvNotHiding
        expr: nightkv_hide_error == 1
        for: 2m
        annotations:
          summary: "{{ $labels.store }} has trouble with its store of items to hide: see its status"
      - alert: NightkvTokenFile
        expr: nightkv_token_error == 1
        for: 2m
        annotations:
          summary: "A token file of {{ $labels.instance }} is malformed or gone: see its log"
      - alert: NightkvChangesOwed
        expr: nightkv_owed > 0
        for: 6h
        annotations:
          summary: "{{ $labels.store }} lacks a change set, so later ones wait: see nightkv versions"
      - alert: NightkvErasureUnfinished
        expr: nightkv_not_yet_erased > 0
        for: 2h
        annotations:
          summary: "A forget on {{ $labels.store }} has not finished: run it again"
      - alert: NightkvStaleData
        expr: nightkv_newest_event_age_seconds > 36 * 3600
        annotations:
          summary: "The newest event of {{ $labels.store }} is over 36 hours old"
      - alert: NightkvBuildBlocked
        expr: nightkv_build_blocked == 1
        annotations:
          summary: "The newest build of {{ $labels.store }} was not published: see nightkv versions"
      - alert: NightkvBuildFailed
        expr: nightkv_build_failed == 1
        annotations:
          summary: "The newest build of {{ $labels.store }} failed: its output says why"
      - alert: NightkvNoBuild
        expr: nightkv_last_build_age_seconds > 36 * 3600
        annotations:
          summary: "No build of {{ $labels.store }} has ended for 36 hours"
      - alert: NightkvLoadError
        expr: nightkv_load_error == 1
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} can't follow {{ $labels.store }}: its status says why"
      - alert: NightkvBehind
        expr: nightkv_behind == 1
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} does not serve the live version of {{ $labels.store }}"
      - alert: NightkvRollbackTargetDamaged
        expr: nightkv_rollback_error == 1
        for: 1m
        annotations:
          summary: "The rollback target of {{ $labels.store }} fails its check: run nightkv verify"
      - alert: NightkvForgottenHold
        expr: nightkv_held == 1
        for: 20h
        annotations:
          summary: "{{ $labels.store }} is still on hold, so tonight's build won't go live"
      - alert: NightkvManyFallbacks
        expr: |
          sum by (store) (rate(nightkv_popular_fallbacks_total{route="recommendations"}[30m]))
            / sum by (store) (rate(nightkv_requests_total{route="recommendations"}[30m])) > 0.5
        for: 30m
        annotations:
          summary: "Over half of the users of {{ $labels.store }} get the popular list"
      - alert: NightkvFailedRequests
        expr: sum by (store) (rate(nightkv_failed_total[5m])) > 0
        for: 5m
        annotations:
          summary: "Requests to {{ $labels.store }} fail"
