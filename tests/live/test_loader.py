"""A program that is started through ld.so is still that program."""

from support.daemon import Agent
from support.live import ms, run
from support.programs import build

LOADER = "/lib64/ld-linux-x86-64.so.2"


def test_run_probes_the_program_before_it_starts():
    arguments = ("--library-path", "/nowhere", build("server.c"))
    options = ("--trigger", "handle", "--slower-than", ms(30))
    [trace] = run(LOADER, *options, arguments=arguments, status=5, input="compute 60\n").traces
    assert trace.find("compute")
    assert trace.resource["service.name"] == "server"


def test_the_agent_matches_and_names_the_program(tmp_path):
    with Agent(tmp_path) as agent:
        puppet = agent.puppet(LOADER, agent.program)
        agent.start()
        agent.await_probe(puppet)
        puppet.slow()
        [trace] = agent.traces(1)
        assert trace.resource["process.executable.path"] == str(agent.program)
