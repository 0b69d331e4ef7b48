from tailsnap.agent.config.annotation import AnnotationPolicy, parse_annotation
from tailsnap.agent.config.settings import Limits


def test_a_pods_percentile_cannot_go_below_the_nodes_least_threshold():
    policy = AnnotationPolicy(Limits(), 200, ("*",), 4, 64, 3_000_000, False)
    [rule] = parse_annotation("- {function: f, slower_than: p99.9}", "ns/pod", "uid", policy)
    assert (rule.trigger.quantile, rule.trigger.slower_than) == (0.999, 3_000_000)
