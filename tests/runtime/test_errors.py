import pytest

from servicescale.runtime.errors import ApiError, build_conflict_retry, retry_on_conflict


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (0, "timed out", "transient"),
        (429, "slow down", "transient"),
        (500, 'failed calling webhook "x"', "transient"),
        (500, "failed to create typed patch object: .spec.x: field not declared in schema", "rejected"),
        (500, "failed to convert new object to proper version: unable to convert unstructured object to", "rejected"),
        (422, "spec.template.spec.containers[0].name: Invalid value", "rejected"),
        (403, 'admission webhook "policy" denied the request', "rejected"),
        (403, 'User "x" cannot patch resource "deployments"', None),
        (409, "the object has been modified", "stale"),
        (422, "the server rejected our request due to an error in our request", "stale"),
        (422, 'metadata.uid: Invalid value: "1": field is immutable', "stale"),
    ],
)
def test_each_error_is_of_one_kind(status, message, kind):
    error = ApiError(status, message)
    kinds = {"transient": error.is_transient, "rejected": error.is_rejected, "stale": error.is_stale}
    assert [name for name, holds in kinds.items() if holds] == ([kind] if kind else [])


def test_an_answer_that_is_not_from_kubernetes():
    error = ApiError.from_response(502, b"<html>\xff</html>", "Wed, 21 Oct 2030 07:28:00 GMT")
    assert (error.message[:16], error.retry_after) == ("HTTP 502: <html>", 0)


def count_attempts(env, retry, error):
    attempts = []

    @retry
    async def step():
        attempts.append(error)
        raise error

    with pytest.raises(type(error)):
        env.run(step())
    return len(attempts)


@pytest.mark.parametrize(("error", "attempts"), [(ApiError(409, ""), 3), (ApiError(500, ""), 1), (KeyError(), 1)])
def test_a_controller_retries_only_a_conflict_and_never_waits(env, error, attempts):
    assert (count_attempts(env, retry_on_conflict, error), env.clock.monotonic()) == (attempts, 0)


def test_a_conflict_retry_can_have_jitter_and_an_exception(env):
    retry = build_conflict_retry(attempts=13, jitter_step=0.03, unless=lambda error: error.status == 404)
    assert count_attempts(env, retry, ApiError(404, "")) == 1
    assert count_attempts(env, retry, ApiError(409, "")) == 13
    assert 0 < env.clock.monotonic() <= 0.03 * sum(range(12))


def test_the_causes_of_a_refusal_are_kept():
    body = b'{"message": "forbidden", "details": {"causes": [{"reason": "NodeCapacity"}, {"field": "spec"}]}}'
    assert ApiError.from_response(403, body, "").causes == ("NodeCapacity",)
    assert ApiError.from_response(403, b'{"message": "forbidden", "details": null}', "").causes == ()
