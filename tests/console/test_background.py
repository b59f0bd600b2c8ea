from servicescale.api.errors import UserError
from servicescale.console.background import MAX_AGE_SECONDS, BackgroundAnswer
from servicescale.runtime.tasks import Tasks


class SlowInput:
    def __init__(self, env, seconds):
        self.version = 0
        self.runs = 0
        self._env = env
        self._seconds = seconds
        self.answer = BackgroundAnswer(self._compute, lambda: self.version, Tasks(), env.clock)

    async def _compute(self):
        self.runs += 1
        version = self.version
        await self._env.clock.sleep(self._seconds)
        if version < 0:
            raise UserError("no such zone")
        return f"version {version}"

    def ask(self):
        self._env.run(self.answer.refresh())
        return self.answer.value


def test_an_answer_is_computed_again_only_after_a_change_or_with_age(env):
    source = SlowInput(env, 0)
    assert [source.ask(), source.ask(), source.runs] == ["version 0", "version 0", 1]
    source.version = 1
    assert source.ask() == "version 1"
    env.advance(MAX_AGE_SECONDS + 1)
    assert [source.ask(), source.runs] == ["version 1", 3]


def test_a_slow_answer_holds_up_no_request_and_is_followed_by_a_pause(env):
    source = SlowInput(env, 3)
    assert [source.ask(), source.ask(), source.runs] == [None, None, 1]
    source.version = 1
    env.advance(8)
    assert [source.ask(), source.runs] == ["version 0", 1]
    env.advance(1)
    assert [source.ask(), source.runs] == ["version 0", 2]


def test_an_old_answer_is_not_shown_while_the_next_is_computed(env):
    source = SlowInput(env, 3)
    source.ask()
    env.advance(3600)
    assert source.ask() is None


def test_an_error_replaces_the_answer(env):
    source = SlowInput(env, 0)
    source.ask()
    source.version = -1
    assert [source.ask(), source.answer.error] == [None, "no such zone"]


def test_a_very_slow_answer_stays_while_a_page_keeps_asking(env):
    source = SlowInput(env, 15)
    answers = []
    for _ in range(12):
        answers.append(source.ask())
        env.advance(5)
    assert (set(answers[3:]), source.runs) == ({"version 0"}, 2)
