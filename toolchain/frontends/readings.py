"""The ways of calling a model that run, and the evidence against each."""

from dataclasses import replace
from functools import cache, cached_property

from ndtc.frontends.convention import (
    WHOLE_PAST,
    Convention,
    Layout,
    Model,
    Options,
    Reach,
)
from ndtc.frontends.sequences import obstacle
from ndtc.frontends.trials import Sequence, Trials
from ndtc.support.errors import NdtcError


class Readings:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options, self.trials = model, options, Trials(model)
        self.bins = cache(self._single_bins)
        self.layouts = list(filter(self._is_allowed, model.layouts))
        if not self.layouts:
            axes = ", ".join(dict.fromkeys(layout.axes for layout in model.layouts))
            raise NdtcError(f"--layout, --time-axis and --lags fit none of the model's layouts: {axes}")
        # Bins go one at a time if the user says so, and together if the user says where time is.
        self.only_steps = options.window == 1 or (
            options.step == "forward" and options.window is options.time_axis is None
        )
        self.may_step = options.window in (None, 1) and (options.time_axis is None or self.only_steps)

    def _is_allowed(self, layout: Layout) -> bool:
        axis, time, lags = self.options.time_axis, layout.axes.find("T"), self.options.lags
        return (
            (self.options.layout or layout.axes).upper() == layout.axes
            and (
                axis is None or (time >= 0 and not layout.is_flat and axis in (time, time - len(layout.axes)))
            )
            and (time >= 0 and lags == layout.lags if lags else layout.is_flat or not layout.newest_first)
        )

    def likely(self) -> list[Convention]:
        """The conventions that run, less those that the model speaks against."""
        if self.only_steps:
            return self._steps
        window = self.options.window
        linked = [each for each in self._any_length if not each.is_batch and not self._is_accident(each)]
        linked = linked or self._faintly_linked() or self._fixed_length()
        if not linked:
            return self._steps or [reading for each in self._any_length for reading in self._ways(each)]
        if window:
            linked = [each for each in linked if each.answers_once] or linked
        readings, twins = [], []
        for sequence in linked:
            twin = None if window or sequence.convention.is_fixed else self._stepping_alike(sequence)
            twins += [twin] if twin else []
            readings += [twin] if twin else self._ways(sequence)
        rivals = [step for step in self._steps if any(self._competes(step, each) for each in linked)]
        if any(map(self.trials.remembers, twins)):
            return readings
        if self.options.step and rivals and not self.trials.signs(rivals[0]).starves_it:
            return rivals
        return readings + rivals

    def _faintly_linked(self) -> list[Sequence]:
        """Those that passed for a batch, though their arithmetic joins bins."""
        if any(map(self.trials.remembers, self._steps)):
            return []
        faint = [
            replace(each, feels_future=bool(obstacle(self.model, each.convention)))
            for each in self._any_length
            if each.is_batch and self.trials.is_linked(each.convention)
        ]
        return [each for each in faint if not self._is_accident(each)]

    def _single_bins(self, has_time: bool, reach: Reach = Reach.LIKELY) -> list[Convention]:
        shapes: dict[tuple[int, ...], Layout] = {}
        for layout in (each for each in self.layouts if not each.is_flat and not each.newest_first):
            shapes.setdefault(layout.arranged(self.trials.rows(1)).shape, layout)
        layouts = [
            each
            for each in shapes.values()
            if ("T" in each.axes) == has_time and self.options.window in (None, 1)
        ]
        return [
            Convention(layout, each) for layout in layouts for each in self.trials.wirings(layout, 1, reach)
        ]

    @cached_property
    def _steps(self) -> list[Convention]:
        """Ways to take a bin a call. Of several, not one that is constant or runs only by broadcasting."""
        steps = self.bins(False) if self.may_step else []
        if self.may_step and not any(self.trials.is_lively(step, steps) for step in steps):
            steps = steps + self.bins(True)
        if len({step.layout for step in steps}) < 2:
            return steps
        steps = [step for step in steps if self.trials.is_lively(step, steps)] or steps
        first = steps[0]
        if self.trials.takes_a_batch(first) and self._takes_rows:
            return [step for step in steps if step.layout == first.layout]
        least = self.trials.signs(first).stretched
        return [step for step in steps if self.trials.signs(step).stretched <= least]

    @cached_property
    def _any_length(self) -> list[Sequence]:
        layouts = [layout for layout in self.layouts if "T" in layout.axes and not layout.is_flat]
        found = [each for layout in layouts for each in self.trials.of_any_length(layout, Reach.ONE_CALL)]
        # A loop over a set number of bins ignores any more that it is given.
        return [each for each in found if each.feels_future or not (each.answers_once and each.feels_past)]

    @property
    def _takes_rows(self) -> bool:
        """Whether the model treats (rows, channels) as a batch."""
        return any(each.is_batch and set(each.convention.layout.axes) == {*"TC"} for each in self._any_length)

    def _has_its_past(self, step: Convention) -> bool:
        return self.trials.remembers(step) and not self.trials.signs(step).starves_it

    def _is_accident(self, sequence: Sequence) -> bool:
        """Whether it joins bins only because a model that is made for one bin was given many."""
        convention, trials = sequence.convention, self.trials
        if sequence.answers_once and not (sequence.feels_future or sequence.is_strided):
            return not trials.is_linked(convention)
        if not any(trials.is_lively(step, self._steps) for step in self._steps):
            return False
        if sequence.answers_once:
            if any(map(self._has_its_past, self._steps)) or (sequence.is_strided and self._takes_rows):
                return True
            # What gives one bin a constant, as argmax(dim=1) does, works along the channels.
            single = [step for step in self.bins(True) if step.layout == convention.layout]
            return (
                self._takes_rows
                and bool(single)
                and not any(trials.is_lively(step, self._steps) for step in single)
            )
        if sequence.feels_future:
            as_a_batch = self._takes_rows or not sequence.feels_order
            is_usual = trials.is_lively(self.bins(False)[0], self._steps) if self.bins(False) else True
            return as_a_batch and is_usual and not trials.signs(convention).has_sequence_layer
        # State that has a row for each bin does not fit the next sequence.
        rows = (trials.rows(convention.length + more) for more in (0, 1))
        return any(map(self._has_its_past, self._steps)) and not trials.results(
            convention.layout, convention.wiring, *rows
        )

    def _fixed_length(self) -> list[Sequence]:
        """Where the layers, or the user, give the number of bins."""
        trials, window = self.trials, self.options.window
        free = {each.convention.layout for each in self._any_length}
        found: list[Sequence] = []
        for layout in sorted(self.layouts, key=lambda layout: layout.is_flat):
            if "T" not in layout.axes or layout in free or window == WHOLE_PAST:
                continue
            if layout.is_flat and not (window or self.options.lags or found or self.layouts[0].is_flat):
                continue  # a layer that is too wide for one bin more often has the wrong channels
            known = [each.convention.length for each in found if layout.is_flat]
            lengths = [window] if isinstance(window, int) else self.model.lengths(layout, bool(self._steps))
            for length in known[:1] or lengths:
                if fitting := list(filter(self._is_made_for, trials.of_length(layout, length))):
                    found += fitting
                    break
        # A model that is written for a batch may run without one, by taking another axis for it.
        batched = [each for each in found if trials.takes_a_batch(each.convention)]
        return batched or found

    def _is_made_for(self, sequence: Sequence) -> bool:
        convention, trials = sequence.convention, self.trials
        if self.model.declared_length(convention.layout):
            return not (
                sequence.is_batch and trials.results(convention.layout, convention.wiring, trials.rows(1))
            )
        # Fixed in time and free in channels, it has the two the wrong way round.
        is_stated = self.options.layout or (
            self.options.window and convention.length != trials.calib.shape[1]
        )
        if not is_stated and trials.takes_other_channels(convention):
            return False
        if not self._steps:
            return True
        is_linked = sequence.feels_past and (sequence.feels_future or not sequence.answers_once)
        if not is_linked and (sequence.feels_past or not trials.is_linked(convention)):
            return False
        # One bin runs too, by being broadcast. What is written for a batch shows which was meant.
        if self._takes_rows:
            return convention.layout.axes.startswith("T") and trials.takes_a_batch(convention)
        is_for_one = any(trials.remembers(step) or trials.signs(step).is_a_bank for step in self._steps)
        return trials.takes_a_batch(convention) or not is_for_one

    def _competes(self, step: Convention, sequence: Sequence) -> bool:
        """Whether the model may as well be meant for one bin a call."""
        convention = sequence.convention
        if self.model.declared_length(convention.layout):
            return False
        if convention.is_fixed:
            batched = [replace(convention, layout=each) for each in self.layouts if "T" in each.axes]
            return self._takes_rows or not any(map(self.trials.takes_a_batch, batched))
        if sequence.answers_once:
            return not self.trials.signs(step).starves_it
        return not sequence.feels_future and self._has_its_past(step)

    def _stepping_alike(self, sequence: Sequence) -> Convention | None:
        """A way to get the same outputs from a bin a call, which is the easier to trace."""
        if sequence.is_batch or (sequence.feels_future and not sequence.answers_once):
            return None
        steps = (step for has_time in (False, True) for step in self.bins(has_time))
        return next((step for step in steps if self.trials.agree(step, sequence.convention)), None)

    def _ways(self, sequence: Sequence) -> list[Convention]:
        """How a model of many bins may give an output at every bin."""
        convention, window = sequence.convention, self.options.window
        if sequence.is_strided and window in (None, WHOLE_PAST):
            if strided := self.trials.strided(convention):
                return [strided]
            raise NdtcError(
                "the model's outputs do not come at an even stride over time; "
                "give --window N to run it on the last N bins at each step"
            )
        if window == WHOLE_PAST or not (window or sequence.answers_once):
            return [convention]
        layout, wiring, length = convention.layout, convention.wiring, convention.length
        if not convention.is_fixed:
            length = self.model.declared_length(layout) or 0
        elif not window and self.trials.results(layout, wiring, self.trials.rows(length + 1)):
            length = self.model.declared_length(layout) or 0  # a pool that rounds down takes several
        window = window if isinstance(window, int) else length
        carried = replace(convention, window=window, length=window or convention.length)
        afresh = replace(carried, wiring=replace(wiring, restarts=True))
        ways = [afresh]
        if wiring.state and (convention.is_fixed or self.options.state):
            # Where no layer runs along the window, going from call to call is all that the state is for.
            in_doubt = not self.options.state and self.trials.signs(convention).has_sequence_layer
            ways = [carried, afresh] if in_doubt else [carried]
        if not self.options.window and not convention.is_fixed and not obstacle(self.model, convention):
            ways.append(convention)
        return ways
