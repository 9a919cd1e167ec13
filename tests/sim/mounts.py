"""File systems that stop answering, as one machine sees them."""

from kuntur.protocol.link import Stall


class Sickness:
    """One that `lasts` ends only when all who do not need the mount have had their due."""

    def __init__(self, mount, lasts, is_killable):
        self.mount = mount
        self.lasts = lasts
        self.is_killable = is_killable
        self.waiting = []

    def wait(self, program, step, *arguments):
        self.waiting.append((program, step, arguments))

    def stall(self, path, seconds, run, doomed=False):
        return Stall(path, self.mount, seconds, run, doomed)


class Mounts:
    def __init__(self, world, machine):
        self._world = world
        self._machine = machine
        self.sick = {}

    def sickness(self, path):
        return self.sick.get(b"/" + path.split(b"/")[1]) if self.sick else None

    def hang(self, mount, seconds):
        if mount not in self.sick:
            world = self._world
            sickness = self.sick[mount] = Sickness(mount, world.chance(world.plan.lasting), world.chance(0.5))
            world.say(self._machine, mount, "hangs", {"lasts": sickness.lasts, "kill": sickness.is_killable})
            if not sickness.lasts:
                world.after(seconds, self.heal, mount)

    def heal(self, mount):
        self._world.say(self._machine, mount, "answers again")
        for program, step, arguments in self.sick.pop(mount).waiting:
            program.after(self._world.moment(), step, *arguments)
