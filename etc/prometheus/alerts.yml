# Alert rules for vnuioa-agent. They take its scrape job to be named "vnuioa".
groups:
  - name: vnuioa
    rules:
      - alert: VnuioaNodeOverloaded
        expr: vnuioa_node_overloaded == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.node }} of {{ $labels.instance }} stays overloaded
          description: Run 'vnuioa status' there. If no node has room, migrate a guest away.
      - alert: VnuioaGuestFarFromItsNic
        expr: vnuioa_instance_score < 0.6 and on (instance, uuid) vnuioa_instance_info{workload="io"}
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Guest {{ $labels.uuid }} sits badly
          description: Run 'vnuioa explain {{ $labels.uuid }}' on {{ $labels.instance }}.
      - alert: VnuioaMovesGoWrong
        expr: sum by (instance) (increase(vnuioa_moves_total{status=~"reverted|failed"}[1h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Moves on {{ $labels.instance }} keep failing
          description: Run 'vnuioa history' there.
      - alert: VnuioaMovesHurt
        expr: sum by (instance) (increase(vnuioa_moves_total{trigger="undo"}[1h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Moves on {{ $labels.instance }} keep being undone
          description: Run 'vnuioa history' there, and consider 'vnuioa pause'.
      - alert: VnuioaDependencyFailing
        expr: vnuioa_dependency_failing == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} cannot use its {{ $labels.dependency }}
          description: Run 'vnuioa doctor' there.
      - alert: VnuioaAgentStalled
        expr: time() - vnuioa_last_sample_timestamp_seconds > 300
        labels:
          severity: critical
        annotations:
          summary: The agent on {{ $labels.instance }} has stopped measuring
          description: Nothing lets a starved guest out. Restart it, or run 'vnuioa release --all'.
      - alert: VnuioaAgentDown
        expr: up{job="vnuioa"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer
          description: If it was killed, its guests are still confined. Start it again.
