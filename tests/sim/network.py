"""Connections between workers and the scheduler, over a network that is worse than TCP."""

UP, DOWN = 0, 1
LATE_SECONDS_MAX = 4.0


class Route:
    """The way from one host to the scheduler (UP) and back (DOWN).

    A cut loses what is sent into it or, if it `keeps`, delivers it afterwards as TCP would.
    """

    def __init__(self, world):
        self._world = world
        self.cut_until = [0.0, 0.0]
        self.keeps = False
        self.lag = [0.0, 0.0]
        self.lag_until = 0.0
        self.noise_until = 0.0

    @property
    def is_cut(self):
        return self._world.now < max(self.cut_until)

    def latency(self, direction):
        world = self._world
        return world.moment() + (self.lag[direction] if world.now < self.lag_until else 0.0)

    def arrival(self, direction):
        """None if what is sent now is lost."""
        sent = self._world.now
        if sent < self.cut_until[direction]:
            if not self.keeps:
                return None
            sent = self.cut_until[direction]
        return sent + self.latency(direction)


class End:
    """One end of a connection. On a `severed` one, nothing arrives any more, not even a reset."""

    def __init__(self, program, route, direction):
        self.program = program
        self.peer = self.on_message = self.on_closed = None
        self.is_open = True
        self.severed = False
        self._route = route
        self._direction = direction
        self._last_arrival = 0.0

    def send(self, data):
        if self.is_open:
            self._transmit(self.peer._receive, data)

    def close(self):
        if self.is_open:
            self.is_open = False
            self._transmit(self.peer._reset)

    def _transmit(self, step, *arguments):
        world = self.program.world
        if self.severed or (arrival := self._route.arrival(self._direction)) is None:
            return
        arrival = self._last_arrival = max(arrival, self._last_arrival)
        receiver = self.peer.program if self.peer.program.alive else None
        if world.now < self._route.noise_until:
            fate = world.rng.choice(("lost", "late", "repeated", None, None))
            if fate:
                world.note("network", f"message {fate}")
            if fate in ("late", "repeated"):
                world.at(arrival + world.rng.uniform(0, LATE_SECONDS_MAX), receiver, step, *arguments)
            if fate in ("lost", "late"):
                return
        world.at(arrival, receiver, step, *arguments)

    def _receive(self, data):
        if self.is_open:
            self.on_message(data)
        elif self.program.machine_is_on:
            self._transmit(self.peer._reset)

    def _reset(self):
        if self.is_open:
            self.is_open = False
            self.on_closed()


def connect(worker, scheduler, route):
    near, far = End(worker, route, UP), End(scheduler, route, DOWN)
    near.peer, far.peer = far, near
    return near, far
