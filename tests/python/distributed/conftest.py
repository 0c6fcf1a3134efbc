import pytest
from tests.python.distributed.team import Team


@pytest.fixture(scope="package")
def team():
    """Gives the team of that many ranks, which the tests share until one breaks it."""
    teams = {}

    def of(count):
        if count not in teams or teams[count].closed:
            teams[count] = Team(count)
        return teams[count]

    yield of
    for each in teams.values():
        each.close()
