rule_files: [../../examples/nightly/alerts.yml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'up{job="nightkv", instance="a"}', values: 1x60}
      - {series: 'nightkv_loaded{job="nightkv", instance="a", store="shop"}', values: 1x60}
      - {series: 'nightkv_newest_event_age_seconds{job="nightkv", instance="a", store="shop"}', values: 3600x60}
      - {series: 'nightkv_build_blocked{job="nightkv", instance="a", store="shop"}', values: 0x60}
      - {series: 'nightkv_build_failed{job="nightkv", instance="a", store="shop"}', values: 0x60}
      - {series: 'nightkv_last_build_age_seconds{job="nightkv", instance="a", store="shop"}', values: 3600x60}
      - {series: 'nightkv_load_error{job="nightkv", instance="a", store="shop"}', values: 0x60}
      - {series: 'nightkv_behind{job="nightkv", instance="a", store="shop"}', values: 0x60}
      - {series: 'nightkv_rollback_error{job="nightkv", instance="a", store="shop"}', values: 0x60}
      - {series: 'nightkv_held{job="nightkv", instance="a", store="shop"}', values: 0x60}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1h
        exp_samples: []
  - name: a server is down
    interval: 1m
    input_series:
      - {series: 'up{job="nightkv", instance="a"}', values: 1 0x9}
      - {series: 'nightkv_loaded{job="nightkv", instance="a", store="shop"}', values: 1 stale}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NightkvDown"}', value: 1}]
  - name: nothing is loaded
    interval: 1m
    input_series:
      - {series: 'nightkv_loaded{job="nightkv", instance="a", store="shop"}', values: 0x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NightkvDown"}', value: 1}]
  - name: a store vanishes
    interval: 1m
    input_series:
      - {series: 'up{job="nightkv", instance="a"}', values: 1x9}
      - {series: 'nightkv_loaded{job="nightkv", instance="a", store="shop"}', values: 1 stale}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NightkvStoreVanished"}', value: 1}]
  - name: logs stop arriving
    interval: 1m
    input_series:
      - {series: 'nightkv_newest_event_age_seconds{job="nightkv", instance="a", store="shop"}', values: 200000x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples: [{labels: '{alertname="NightkvStaleData"}', value: 1}]
  - name: a gate objects
    interval: 1m
    input_series:
      - {series: 'nightkv_build_blocked{job="nightkv", instance="a", store="shop"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples: [{labels: '{alertname="NightkvBuildBlocked"}', value: 1}]
  - name: a build fails
    interval: 1m
    input_series:
      - {series: 'nightkv_build_failed{job="nightkv", instance="a", store="shop"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples: [{labels: '{alertname="NightkvBuildFailed"}', value: 1}]
  - name: builds are killed or never start
    interval: 1m
    input_series:
      - {series: 'nightkv_last_build_age_seconds{job="nightkv", instance="a", store="shop"}', values: 200000x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples: [{labels: '{alertname="NightkvNoBuild"}', value: 1}]
  - name: served files are damaged
    interval: 1m
    input_series:
      - {series: 'nightkv_load_error{job="nightkv", instance="a", store="shop"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: [{labels: '{alertname="NightkvLoadError"}', value: 1}]
  - name: a withdrawn version is still served
    interval: 1m
    input_series:
      - {series: 'nightkv_behind{job="nightkv", instance="a", store="shop"}', values: 1x20}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 11m
        exp_samples: [{labels: '{alertname="NightkvBehind"}', value: 1}]
  - name: the rollback target is damaged
    interval: 1m
    input_series:
      - {series: 'nightkv_rollback_error{job="nightkv", instance="a", store="shop"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: [{labels: '{alertname="NightkvRollbackTargetDamaged"}', value: 1}]
  - name: a hold is forgotten
    interval: 1m
    input_series:
      - {series: 'nightkv_held{job="nightkv", instance="a", store="shop"}', values: 1x1300}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 21h
        exp_samples: [{labels: '{alertname="NightkvForgottenHold"}', value: 1}]
  - name: most users are unknown
    interval: 1m
    input_series:
      - {series: 'nightkv_popular_fallbacks_total{store="shop", route="recommendations"}', values: 0+9x70}
      - {series: 'nightkv_requests_total{store="shop", route="recommendations"}', values: 0+10x70}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1h
        exp_samples: [{labels: '{alertname="NightkvManyFallbacks"}', value: 1}]
  - name: requests fail
    interval: 1m
    input_series:
      - {series: 'nightkv_failed_total{store="shop", route="recommendations"}', values: 0+1x20}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: [{labels: '{alertname="NightkvFailedRequests"}', value: 1}]
  - name: the store of items to hide is gone
    interval: 1m
    input_series:
      - {series: 'nightkv_hide_error{job="nightkv", instance="a", store="shop"}', values: 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NightkvNotHiding"}', value: 1}]
  - name: a token file is malformed
    interval: 1m
    input_series:
      - {series: 'nightkv_token_error{job="nightkv", instance="a"}', values: 1x480}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="NightkvTokenFile"}', value: 1}]
  - name: a change set is owed
    interval: 1m
    input_series:
      - {series: 'nightkv_owed{job="nightkv", instance="a", store="shop"}', values: 1x480}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 7h
        exp_samples: [{labels: '{alertname="NightkvChangesOwed"}', value: 1}]
  - name: a forget was killed
    interval: 1m
    input_series:
      - {series: 'nightkv_not_yet_erased{job="nightkv", instance="a", store="shop"}', values: 1x480}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 3h
        exp_samples: [{labels: '{alertname="NightkvErasureUnfinished"}', value: 1}]
