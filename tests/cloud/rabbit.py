"""A real RabbitMQ on loopback."""

from tests.placement import free_port

BIN, NODE = "/usr/lib/rabbitmq/bin", "test@localhost"
ERLANG = "+sbwt none -kernel inet_dist_use_interface {127,0,0,1}"


class Rabbit:
    def __init__(self, processes):
        self._processes = processes
        self.port, self._epmd_port = free_port(), free_port()
        self.url = f"rabbit://guest:guest@127.0.0.1:{self.port}/"
        processes.environment.update(
            ERL_EPMD_ADDRESS="127.0.0.1",
            ERL_EPMD_PORT=str(self._epmd_port),
            RABBITMQ_CTL_ERL_ARGS=ERLANG,
        )

    def start(self):
        """Return without waiting for it to listen."""
        processes, directory = self._processes, self._processes.directory
        (directory / "rabbit.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        (directory / "plugins").write_text("[].\n")
        processes.start("epmd", "epmd", "-port", self._epmd_port, "-address", "127.0.0.1")
        processes.wait_for_port(self._epmd_port)
        processes.start(
            "bus",
            f"{BIN}/rabbitmq-server",
            RABBITMQ_NODENAME=NODE,
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONFIG_FILE=directory / "rabbit.conf",
            RABBITMQ_MNESIA_BASE=directory / "rabbit",
            RABBITMQ_LOG_BASE=directory / "rabbit",
            RABBITMQ_ENABLED_PLUGINS_FILE=directory / "plugins",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=ERLANG,
        )

    def queues(self, column):
        """Return each queue's name and one other column. There are none while it is down."""
        command = f"{BIN}/rabbitmqctl", "-n", NODE, "list_queues", "--silent", "name", column
        lines = self._processes.run(*command, check=False).stdout.splitlines()
        return [line.split("\t") for line in lines if "\t" in line]
