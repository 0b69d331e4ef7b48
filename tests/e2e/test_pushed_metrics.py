"""The dashboard, fed by OTLP alone: nothing scrapes the agent."""

import os

from support.backends import Collector, Prometheus, program
from support.chart import dashboard_queries
from support.daemon import Agent, until
from support.programs import require
from support.receivers import free_port

HARDWARE_PANELS = {"Cache misses per traced call", "Branch misses per traced call"}


class PrometheusCollector(Collector):
    """Jaeger is a distribution of the Collector, and has its `prometheus` exporter."""

    def __init__(self):
        super().__init__()
        self.target = f"{self.host}:{free_port()}"

    def _command(self):
        return [program("jaeger"), "--config", "config.yaml"]

    def _config(self):
        config = super()._config()
        config["exporters"]["prometheus"] = {"endpoint": self.target}
        config["service"]["pipelines"]["metrics"]["exporters"] = ["prometheus"]
        return config


def test_every_dashboard_query_has_data_through_a_collector(tmp_path):
    require(os.geteuid() == 0, "root")
    with Agent(tmp_path) as agent:
        collector = agent.enter_context(PrometheusCollector())
        scrape = {
            "job_name": "collector",
            "honor_labels": True,
            "static_configs": [{"targets": [collector.target]}],
        }
        prometheus = agent.enter_context(Prometheus(scrape_configs=[scrape]))
        agent.configure(export={"otlp_endpoint": collector.endpoint()})
        agent.start(NODE_NAME="node-7", OTEL_METRIC_EXPORT_INTERVAL="500", no_proxy="127.0.0.1")
        puppet = agent.puppet()
        agent.await_probe(puppet)

        def panels_have_data():
            puppet.slow()
            empty = {
                where
                for where, query in dashboard_queries()
                if not any(series["value"][1] != "NaN" for series in prometheus.query(query))
            }
            print("empty:", empty)
            return empty <= HARDWARE_PANELS

        until(panels_have_data)
        nodes = prometheus.query('count by (instance) ({__name__=~"tailsnap_.*"})')
        assert [each["metric"] for each in nodes] == [{"instance": "node-7"}]
