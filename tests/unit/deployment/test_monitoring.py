"""The chart's alerts and dashboard, judged by promtool."""

import json
import re
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from support.backends import program
from support.chart import ALERTS, dashboard, dashboard_queries
from tailsnap.exporters.metrics import CATALOGUE

RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]

# For each alert: series that must fire it, then series that must not. One value a minute, on the
# nodes a and b. `_x20` is twenty minutes without the series.
CASES = {
    "TailsnapAgentDown": (
        {'up{instance="a",job="tracing/tailsnap"}': "0x30"},
        {
            'up{instance="a",job="tracing/tailsnap"}': "1x25 0x4",
            'up{instance="a",job="tailsnap/jaeger"}': "0x30",
            'collection_mode{instance="a",job="tracing/tailsnap"}': "1x25",
        },
    ),
    "TailsnapNotAttached": (
        {'trigger_processes{instance="a",trigger="t"}': "0x30"},
        {
            'trigger_processes{instance="a",trigger="t"}': "0x30",
            'trigger_processes{instance="b",trigger="t"}': "1x30",
            'trigger_processes{instance="a",trigger="restarting"}': "1x25 0x4",
            'trigger_processes{instance="a",trigger="pod:shop/cart/1"}': "0x30",
        },
    ),
    "TailsnapAttachFailing": (
        {'attach_errors_total{instance="a",trigger="t",reason="no_symbol"}': "_x20 1x10"},
        {'attach_errors_total{instance="a",trigger="t",reason="no_symbol"}': "1x30"},
    ),
    "TailsnapFellBackFromIntelPT": (
        {'pt_fallback{instance="a"}': "1x30"},
        {'pt_fallback{instance="a"}': "0x30"},
    ),
    "TailsnapCapturesDropped": (
        {'captures_total{instance="a",trigger="t",outcome="queue_full"}': "0x20 1x9"},
        {
            'captures_total{instance="a",trigger="t",outcome="exported"}': "0+30x30",
            'captures_total{instance="a",trigger="t",outcome="rate_limited"}': "0+900x30",
            'captures_total{instance="a",trigger="t",outcome="queue_full"}': "7x30",
        },
    ),
    "TailsnapExportFailing": (
        {'export_errors_total{instance="a",output="otlp",reason="unavailable"}': "0+2x30"},
        {'export_errors_total{instance="a",output="otlp",reason="unavailable"}': "0x26 9x3"},
    ),
    "TailsnapOverBudget": (
        {'trigger_backoffs_total{instance="a",trigger="t",action="detach"}': "1x20 2x9"},
        {'trigger_backoffs_total{instance="a",trigger="t",action="detach"}': "1x30"},
    ),
    "TailsnapConfigurationRefused": (
        {'config_valid{instance="a"}': "1x20 0x9"},
        {'config_valid{instance="a"}': "0x20 1x9"},
    ),
    "TailsnapPodWatchDown": (
        {'kubernetes_connected{instance="a"}': "0x30"},
        {'kubernetes_connected{instance="a"}': "1x25 0x4"},
    ),
}


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def scenario(series, firing):
    """After half an hour of `series`, exactly the alerts in `firing` fire, in their namespace."""
    named = {("" if s.startswith("up{") else "tailsnap_") + s: v for s, v in series.items()}
    return {
        "interval": "1m",
        "input_series": [
            {"series": s.replace("{", '{namespace="n",'), "values": v} for s, v in named.items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname, namespace) (ALERTS{alertstate="firing"})',
                "eval_time": "30m",
                "exp_samples": [
                    {"labels": f'{{alertname="{a}",namespace="n"}}', "value": 1} for a in firing
                ],
            }
        ],
    }


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES])
def test_alert_fires_on_its_fault_and_not_on_the_harmless_lookalike(alert, tmp_path):
    faulty, harmless = CASES[alert]
    tests = [scenario(faulty, [alert]), scenario(harmless, [])]
    (tmp_path / "tests.yaml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_an_agent_that_is_down_is_known_under_any_job(tmp_path):
    series = {
        'up{instance="a",job="pods"}': "1x5 0x24",
        'collection_mode{instance="a",job="pods"}': "1x5",
    }
    tests = [scenario(series, ["TailsnapAgentDown"])]
    (tmp_path / "tests.yaml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_a_link_to_a_triggers_traces_takes_its_name_literally():
    defaults = (panel.get("fieldConfig", {}).get("defaults", {}) for panel in dashboard()["panels"])
    urls = [link["url"] for each in defaults for link in each.get("links", ())]
    panes = [json.loads(parse_qs(urlsplit(url).query)["panes"][0]) for url in urls]
    assert {pane["t"]["queries"][0]["query"] for pane in panes} == {
        '{span.tailsnap.trigger="${__field.labels.trigger:percentencode}"}'
    }


def test_dashboard_queries_are_valid_promql(tmp_path):
    rules = [
        {"record": f"query{number}", "expr": query}
        for number, (_, query) in enumerate(dashboard_queries())
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_queries_name_only_metrics_that_the_agent_has():
    queries = [query for _, query in dashboard_queries()] + [rule["expr"] for rule in RULES]
    used = {name.removesuffix("_bucket") for name in re.findall(r"tailsnap_\w+", " ".join(queries))}
    assert used - {metric.name for metric in CATALOGUE} == set()
    assert "tailsnap_slow_calls_total" in used
    assert "tailsnap_pending_captures" in used
