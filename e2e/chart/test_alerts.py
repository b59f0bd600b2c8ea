import json

import pytest

from e2e.harness.prometheus import ALERTS, alerts, dashboard_queries, promtool

WRITES = "servicescale_intent_to_write_seconds_bucket"
ERRORS = 'servicescale_reconcile_duration_seconds_count{controller="scale",result="error"}'
# By alert: each series, with its values in good health and in trouble, one a minute.
CASES = {
    "ServiceScaleDown": [('up{job="servicescale"}', "1x800", "0x800")],
    "ServiceScaleNoLeader": [
        ('servicescale_leader{controller="scale",pod="a"}', "1x800", "1x800"),
        ('servicescale_leader{controller="failover",pod="b"}', "0x800", "0x5 stale"),
        ('servicescale_leader{controller="failover",pod="c"}', "1x800", "1x5 stale"),
    ],
    "ServiceScaleWatchBroken": [('servicescale_watch_broken_seconds{resource="pods"}', "3x800", "0+60x800")],
    "ServiceScaleReconcileErrors": [(ERRORS, "7x800", "0+1x800")],
    "ServiceScaleSlowWrites": [
        (WRITES + '{le="10"}', "0+1x800", "0x800"),
        (WRITES + '{le="30"}', "0+1x800", "0+1x800"),
        (WRITES + '{le="+Inf"}', "0+1x800", "0+1x800"),
    ],
    "ServiceScaleNeedsAttention": [
        ('servicescale_services{condition="Ready"}', "9x800", "7x800"),
        ('servicescale_services{condition="Stalled"}', "0x800", "2x800"),
    ],
    "ServiceScaleRolloutWedged": [("servicescale_replicasets_wedged", "0x800", "1x800")],
    "FailoverBlocked": [('servicescale_failover_services{failover="east",state="blocked"}', "0x800", "1x800")],
    "FailoverNotViable": [
        ('servicescale_failover_viable{failover="east"}', "1x20 0x800", "0x800"),
        ('servicescale_failover_phase{failover="east",phase="Standby"}', "1x800", "1x800"),
    ],
    "MemberClusterNotReady": [('servicescale_federation_member_ready{member="west"}', "1x29 0x1 1x800", "0x800")],
    "FederatedServiceStalled": [('servicescale_federation_services{condition="Stalled"}', "0x800", "1x800")],
    "FailoverLeftOn": [('servicescale_failover_phase{failover="east",phase="Standby"}', "1x700 0x100", "0x800")],
}


@pytest.mark.parametrize("is_troubled", [False, True])
def test_each_alert_fires_in_trouble_and_only_then(is_troubled, tmp_path):
    assert CASES.keys() == {rule["alert"] for rule in alerts()}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": bad if is_troubled else good} for name, good, bad in series],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})',
                    "eval_time": "13h" if alert == "FailoverLeftOn" else "30m",
                    "exp_samples": [{"labels": "{}", "value": 1}] if is_troubled else [],
                }
            ],
        }
        for alert, series in CASES.items()
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "tests.yaml")


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(dashboard_queries())]
    (tmp_path / "dashboard.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert promtool("check", "rules", ALERTS, tmp_path / "dashboard.yaml").count("SUCCESS") == 2
