# Alert rules for Prometheus. docs/guides/dashboard.md says how to load them.
#
# Most rules fire once a condition has held for more than 5 minutes, even if it goes away between the loop's retries:
# `max_over_time(...[5m])` bridges those gaps, and `for: 10m` leaves out what passes sooner. So a rule fires
# 10 minutes after its trouble began, and ends 5 minutes after its trouble has.
groups:
  - name: autoscaler
    rules:
      - alert: AutoscalerDown
        # The second line is for a scrape job with another name, and the third for a target that was never found.
        expr: |
          up{job="autoscaler"} == 0
          or (up == 0 and on (job, instance) last_over_time(autoscaler_healthy[1d]))
          or (absent(up{job="autoscaler"}) and on () absent(last_over_time(autoscaler_healthy[1d])))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The autoscaler's loop does not answer.
          description: >-
            If the loop has stopped, its nodes keep costing money: start it again, or run `autoscaler down`.
            If `autoscaler status` answers, correct the port or the token in the scrape config.

      - alert: AutoscalerNotActing
        expr: max_over_time(autoscaler_problems{topic=~"loop|ledger|lease|ownership"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The loop runs, but cannot scale the cluster ({{ $labels.topic }})."
          description: Its ticks fail, it cannot write its ledger, or a second loop claims the cluster. Run `autoscaler status`.

      - alert: AutoscalerCannotSee
        expr: max_over_time(autoscaler_problems{topic=~"engine|provider|slow-call"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The engine or the provider does not answer the loop ({{ $labels.topic }})."
          description: Idle nodes may stay up and cost money until it answers. Run `autoscaler status`.

      - alert: AutoscalerCannotLaunch
        expr: max_over_time(autoscaler_problems{topic=~"types|refused|unanswered|blocked"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Launches are refused, or new nodes fail ({{ $labels.topic }})."
          description: Run `autoscaler status` for the cause, and `autoscaler logs NODE` for a failed node's log.

      - alert: AutoscalerCannotRemoveNodes
        expr: max_over_time(autoscaler_problems{topic=~"cordon|drain-failed|terminate-failed|stuck|adopted"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nodes cannot be cordoned, drained or terminated ({{ $labels.topic }})."
          description: They keep costing money. Run `autoscaler status` for the nodes and the cause.

      - alert: AutoscalerOverBudget
        expr: max_over_time(autoscaler_problems{topic="over-budget"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The nodes cost more than max_hourly_cost.
          description: The loop launches nothing more, and does not end work to save money. Run `autoscaler status`.

      - alert: AutoscalerProblem
        # Every topic that no rule above has, so that a topic of a later release is not missed.
        expr: |
          max_over_time(autoscaler_problems{
            topic!~"loop|ledger|lease|ownership|engine|provider|slow-call|types|refused|unanswered|blocked",
            topic!~"cordon|drain-failed|terminate-failed|stuck|adopted|over-budget"
          }[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The loop reports a problem ({{ $labels.topic }})."
          description: Run `autoscaler status`, which lists it first.

      - alert: AutoscalerWorkStuck
        expr: max_over_time(autoscaler_stuck{kind!="headroom"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Work is waiting, and no node is on its way for it ({{ $labels.kind }})."
          description: Run `autoscaler status` for the reason and what to change.

      - alert: AutoscalerDemandUnknown
        expr: autoscaler_demand_known == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work may be waiting that the loop cannot see.
          description: The engine is silent, or pushed demand has expired. Run `autoscaler status`.

      - alert: AutoscalerPaused
        expr: autoscaler_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The loop is paused.
          description: Idle nodes stay up and cost money until you run `autoscaler resume`.

      - alert: AutoscalerConfigRefused
        expr: autoscaler_config_error == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last edit of the config was refused.
          description: The loop goes on with the last good config. Run `autoscaler status` for the mistake.
