"""After unstack.sh, on the compute node: checks that the agent and its helper stopped cleanly."""

from commands import AGENT, expect, run


def main():
    state = run(f"systemctl show --property ActiveState,Result,UnitFileState {AGENT}").split()
    stopped = {"ActiveState=inactive", "Result=success", "UnitFileState=disabled"}
    expect("the agent has stopped", set(state) == stopped, state)
    # DevStack's units end only their main process.
    processes = run("ps -e -o unit:64,pid,args").splitlines()
    left = [line for line in processes if line.startswith(AGENT)]
    expect("its helper has ended too", not left, left)


if __name__ == "__main__":
    main()
