"""The inbox of alerts, and the rules that suppress some."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from siftwatch.web.bodies import (
    LARGEST_NUMBER,
    Answering,
    Done,
    Limit,
    Name,
    Number,
    Offset,
    Signed,
    Text,
)
from siftwatch.web.site import PAGE_SIZE, Here
from siftwatch.workspace.store.rules import Suppression
from siftwatch.workspace.suppressions import Suppressions

pages, api = APIRouter(), APIRouter()
State = Literal["open", "confirmed", "dismissed", "suppressed"]
RuleId = Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER)]


class Triaging(Answering):
    flows: int | None = Field(None, ge=1, le=LARGEST_NUMBER)  # that the alert had when it was read


class Suppressing(Signed):
    reason: Text
    address: Name | None = None
    source: Name | None = None
    target: Name | None = None
    port: int | None = None
    family: Name | None = None
    name: Text | None = None
    expires: Name | None = None


@pages.get("/alerts")
def alerts_page(
    request: Request, site: Here, state: State = "open", offset: Offset = 0, rule: RuleId = None
) -> Response:
    found, known = alerts(site, state, PAGE_SIZE, offset, rule), rules(site)
    total = next((s.alerts for s in known if s.rule.id == rule), found["counts"][state])
    return site.page(
        request,
        "alerts.html",
        state=state,
        offset=offset,
        rule=rule,
        rules=known,
        total=total,
        status=site.workspace.status(),
        **found,
    )


@pages.get("/alerts/{alert}")
def alert_flows_page(request: Request, site: Here, alert: str) -> Response:
    return site.page(request, "alert_flows.html", **one_alert(site, alert))


@api.get("/alerts")
def alerts(
    site: Here,
    state: State = "open",
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
    rule: RuleId = None,
) -> dict[str, Any]:
    """The gravest alerts first. While `judging` is true, a newer detector is at work on them."""
    judging = site.judging()
    found = site.inbox.alerts(state, limit, offset, rule)
    return {"judging": judging, "counts": site.inbox.counts(), "alerts": found}


@api.get("/alerts/{alert}")
def one_alert(site: Here, alert: str) -> dict[str, Any]:
    """An alert, and a spread of its stored flows."""
    entry = site.inbox.get(alert)
    return {"alert": entry, "flows": list(site.lookup.listed(site.inbox.rows(alert)).values())}


@api.post("/alerts/{alert}/answer")
def triage(site: Here, alert: str, body: Triaging) -> Done:
    """Confirm (`attack`) or dismiss (`benign`) an alert, which teaches the detector."""
    return Done(action=site.inbox.triage(alert, **dict(body)))


@api.get("/suppressions")
def rules(site: Here) -> list[Suppression]:
    """The rules, and how much each hides."""
    return Suppressions(site.workspace.database).rules()


@api.post("/suppressions")
def suppress(site: Here, body: Suppressing) -> Suppression:
    """Hide the alerts that meet every condition given. It teaches nothing."""
    return Suppressions(site.workspace.database).add(**dict(body))


@api.post("/suppressions/{rule}/remove")
def unsuppress(site: Here, rule: Number, body: Signed) -> dict[str, int]:
    """Remove a rule, and bring back what it hid."""
    Suppressions(site.workspace.database).remove(rule, body.who)
    return {"removed": rule}
