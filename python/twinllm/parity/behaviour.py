"""Runs the experiments in stages, each built on what worked on both sides in the last."""

from collections.abc import Iterable
from dataclasses import replace

from twinllm.parity import calls, protocols
from twinllm.parity.experiments import Experiment, Trial
from twinllm.parity.inputs import Script
from twinllm.parity.protocols import Instance
from twinllm.parity.script import Step, cut_into_steps, one_line
from twinllm.parity.sides import Sides
from twinllm.parity.surface import Surface

MAX_PICKLE_BYTES = 1 << 20  # A pickle is crossed as a literal in a line of Python.
GETTER_DEPTH = 3  # How many getters deep to look for objects of classes that nothing else gives.


class Behaviour:
    def __init__(self, surface: Surface, sides: Sides, *, has_numpy: bool) -> None:
        self.trials: list[Trial] = []
        self.instances: list[Instance] = []
        self.calls_varied = 0
        self._surface = surface
        self._sides = sides
        self._has_numpy = has_numpy
        self._classes_met: set[str] = set()

    def examine(self, script: Script | None) -> None:
        steps = cut_into_steps(script, self._surface, self._sides) if script else []
        constructed = self._run(calls.constructor_experiments(self._surface))
        constants = self._run(self._constant_experiments())
        self._read_getters([*constructed, *constants])
        self._examine_calls(steps, constructed)
        self._examine_protocols()
        self._examine_exit(steps, constructed)

    def classes_without_instance(self) -> list[str]:
        return [
            cls.name for cls in self._surface.of_kind("class") if cls.name not in self._classes_met
        ]

    def _run(self, experiments: Iterable[Experiment]) -> list[Trial]:
        trials = self._sides.run(list(dict.fromkeys(experiments)))
        self.trials += trials
        return trials

    def _constant_experiments(self) -> Iterable[Experiment]:
        for constant in self._surface.of_kind("constant"):
            statements = (self._surface.import_statement, self._surface.expression(constant.name))
            yield Experiment("constant", constant.name, statements, batch="constants")

    def _new_instances(self, trials: list[Trial]) -> list[Instance]:
        """One object for each class, and one more from the calls file, which has real contents."""
        found = []
        for trial in trials:
            cls = self._surface.shared.get(self._surface.names.get(trial.old.class_node or "", ""))
            if (
                cls is None
                or cls.kind != "class"
                or not trial.ok
                or trial.old.text != trial.new.text
            ):
                continue
            key = cls.name + "()" * (trial.experiment.kind == "call")
            if key not in self._classes_met:
                self._classes_met |= {key, cls.name}
                found.append(
                    Instance(cls, trial.experiment.statements[:-1], trial.experiment.statements[-1])
                )
        return found

    def _read_getters(self, sources: list[Trial]) -> None:
        for _ in range(GETTER_DEPTH):
            instances = self._new_instances(sources)
            self.instances += instances
            sources = self._run(
                one
                for found in instances
                for one in protocols.getter_experiments(self._surface, found)
            )
            # A getter that differs is reported once, not again for every value that holds such an
            # object.
            for trial in (trial for trial in sources if trial.differs or trial.old.fatal):
                name = trial.experiment.name + ".__repr__" * (trial.experiment.kind == "repr")
                self._sides.unread_getters.add(".".join(name.split(".")[-2:]))

    def _examine_calls(self, steps: list[Step], constructed: list[Trial]) -> None:
        written = calls.module_calls(steps, self._surface, self._sides)
        self._run(calls.statement_experiments(steps, written))
        by_experiment = {calls.call_experiment(call): call for _, call in written}
        trials = self._run(by_experiment)
        self._read_getters(trials)
        self.calls_varied = sum(trial.ok for trial in trials)
        classes = [self._surface.shared[trial.experiment.name] for trial in constructed if trial.ok]
        implied = [
            call for cls in classes for call in calls.optional_argument_calls(self._surface, cls)
        ]
        by_experiment.update((calls.call_experiment(call), call) for call in implied)
        trials += self._run(map(calls.call_experiment, implied))
        good = [(by_experiment[trial.experiment], trial) for trial in trials if trial.ok]
        self._run(calls.variant_experiments(good, self._sides, has_numpy=self._has_numpy))

    def _examine_protocols(self) -> None:
        surface = self._surface
        enums = [
            found
            for enum in surface.of_kind("enum")
            if (found := protocols.enum_instance(surface, enum))
        ]
        experiments = [
            one for instance in self.instances for one in protocols.instance_experiments(instance)
        ]
        experiments += [
            one for instance in enums for one in protocols.enum_experiments(surface, instance)
        ]
        for cls in surface.of_kind("class"):
            experiments += protocols.class_experiments(
                surface, cls, has_instance=cls.name in self._classes_met
            )
        self._run(experiments)
        self._cross_pickles([*self.instances, *enums])

    def _cross_pickles(self, instances: list[Instance]) -> None:
        loads = []
        for trial in self._sides.run(
            [protocols.dump_experiment(instance) for instance in instances]
        ):
            name = trial.experiment.name
            if trial.ok and max(len(trial.old.data), len(trial.new.data)) <= 2 * MAX_PICKLE_BYTES:
                loads.append(protocols.load_experiment("old-pickle", name, trial.old.data))
                if trial.new.data != trial.old.data:
                    loads.append(protocols.load_experiment("new-pickle", name, trial.new.data))
        trials = self._sides.run(loads)
        # A class that moved into a new submodule is a re-export, which is followed.
        trials = [one for one in trials if one.old.text != "ModuleNotFoundError"]
        # A pickle that its own writer cannot load is no loss; the round trip reports that.
        self.trials += [
            one
            for one in trials
            if (one.old if one.experiment.kind == "old-pickle" else one.new).ok
        ]

    def _examine_exit(self, steps: list[Step], constructed: list[Trial]) -> None:
        bare = Experiment("exit", "", (self._surface.import_statement,), "exit")
        if self._run([bare])[0].differs:
            return
        objects = [trial.experiment.statements[-1] for trial in constructed if trial.ok]
        scripts = [tuple(one_line(step.node) for step in steps if step.trial.ok)]
        if objects:
            scripts.append((*bare.statements, f"kept = [{', '.join(objects)}]"))
        self._run(replace(bare, statements=statements) for statements in scripts if statements)
