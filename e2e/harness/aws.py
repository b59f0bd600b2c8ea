"""AWS on loopback: a moto server, behind a proxy that injects faults and gives the replies that moto cannot.

Every reply that the proxy makes up is checked against botocore's model of the operation.
"""

import io
import json
import logging
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

import botocore.session
import pytest
from botocore.loaders import JSONFileLoader
from botocore.parsers import create_parser
from botocore.validate import validate_parameters
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

REGION = "us-east-1"
# On-demand dollars an hour. moto knows a thousand types, and is asked for these only.
PRICES = {"m5.large": 0.096, "m5.xlarge": 0.192, "c5.xlarge": 0.17, "m6g.large": 0.077, "g4dn.xlarge": 0.526}
ZONES = ("us-east-1a", "us-east-1b")
SPOT_SHARE = 0.4
# The access key of a test's own calls, which the proxy neither records nor disturbs.
ADMINISTRATOR = "administrator"
_OVERRIDE = re.compile(r"LaunchTemplateConfigs\.(\d+)\.Overrides\.(\d+)\.(\w+)")


class AwsCall(NamedTuple):
    action: str
    parameters: dict


@cache
def _get_output_shape(action):
    service, operation = action.split(":")
    return botocore.session.get_session().get_service_model(service).operation_model(operation).output_shape


def _build_reply(action, data):
    validate_parameters(data, _get_output_shape(action))
    if not action.startswith("ec2:"):
        return Response(json.dumps(data), content_type="application/x-amz-json-1.1")
    return Response(
        ElementTree.tostring(_build_xml_element("Response", _get_output_shape(action), data)), content_type="text/xml"
    )


def _build_xml_element(name, shape, value):
    element = ElementTree.Element(name)
    if shape.type_name == "structure":
        members = ((shape.members[key], key, item) for key, item in value.items())
        element.extend(
            _build_xml_element(member.serialization.get("name", key), member, item) for member, key, item in members
        )
    elif shape.type_name == "list":
        element.extend(_build_xml_element("item", shape.member, item) for item in value)
    else:
        element.text = value.isoformat() if isinstance(value, datetime) else str(value)
    return element


def _build_error(action, code, status):
    if not action.startswith("ec2:"):
        return Response(json.dumps({"__type": code, "message": "as the test asked"}), status)
    body = (
        f"<Response><Errors><Error><Code>{code}</Code><Message>as the test asked</Message></Error></Errors></Response>"
    )
    return Response(body, status)


def _number_values(name, values):
    return {f"{name}.{index}": value for index, value in enumerate(values, 1)}


def parse_overrides(parameters):
    """Return the overrides of a CreateFleet call, each with the name of its template."""
    found = defaultdict(dict)
    for key, value in parameters.items():
        if match := _OVERRIDE.fullmatch(key):
            template = parameters[f"LaunchTemplateConfigs.{match[1]}.LaunchTemplateSpecification.LaunchTemplateName"]
            found[match[1], match[2]] |= {match[3]: value, "template": template}
    return list(found.values())


class AwsProxy:
    """A WSGI application that records each call, and answers it or forwards it to moto."""

    def __init__(self, moto):
        self._moto = moto
        # moto's back ends are not made for threads.
        self._lock = threading.Lock()
        self._fleets = {}
        self.public_parameters = {}
        self.reset()

    def reset(self):
        self.calls, self.prices = [], dict(PRICES)
        # An error code by (type, zone, capacity type).
        self.out_of_stock = {}
        # By action, the code and HTTP status of its next calls. With no code the call is made, and its reply lost.
        self.faults = defaultdict(list)
        # While it is set, describes show no instance.
        self.is_lagging = False

    def fail(self, action, code, status=400, times=1):
        self.faults[action] += [(code, status)] * times

    def find_calls(self, action):
        return [call.parameters for call in self.calls if call.action == action]

    def __call__(self, environ, start_response):
        request = Request(environ)
        key, service = re.search(r"Credential=(\w+)/\d+/[^/]+/(\w+)/", request.headers["Authorization"]).groups()
        body = request.get_data()
        if target := request.headers.get("X-Amz-Target"):
            operation, parameters = target.partition(".")[2], json.loads(body)
        elif service == "eks":
            operation, parameters = f"{request.method} {request.path}", None
            operation = "DescribeCluster" if re.fullmatch("GET /clusters/[^/]+", operation) else operation
        else:
            parameters = dict(parse_qsl(body.decode(), keep_blank_values=True))
            operation = parameters["Action"]

        def forward(changed=None):
            data = body if changed is None else (json.dumps(changed) if target else urlencode(changed)).encode()
            passed = environ | {"wsgi.input": io.BytesIO(data), "CONTENT_LENGTH": str(len(data))}
            with self._lock:
                return Response.from_app(self._moto, passed, buffered=True)

        response = forward() if key == ADMINISTRATOR else self._answer(f"{service}:{operation}", parameters, forward)
        return response(environ, start_response)

    def _answer(self, action, parameters, forward):
        if parameters and parameters.get("DryRun"):
            # A dry run must not use up a fault that a test means for the real call.
            return forward()
        self.calls.append(AwsCall(action, parameters))
        code, status = self.faults[action].pop(0) if self.faults[action] else (None, None)
        if code:
            return _build_error(action, code, status)
        stub = getattr(self, "_" + botocore.xform_name(action.partition(":")[2]), None)
        answer = stub(parameters, forward) if stub else forward()
        if status:
            return _build_error(action, "InternalError", status)
        return answer if isinstance(answer, Response) else _build_reply(action, answer)

    def _describe_instance_types(self, parameters, forward):
        return forward(parameters | _number_values("InstanceType", PRICES))

    def _describe_instance_type_offerings(self, parameters, _):
        # A zone a page.
        page = int(parameters.get("NextToken", 0))
        offered = [{"InstanceType": name, "Location": ZONES[page]} for name in PRICES]
        return {"InstanceTypeOfferings": offered} | ({"NextToken": str(page + 1)} if page + 1 < len(ZONES) else {})

    def _describe_spot_price_history(self, *_):
        prices = [
            {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": f"{price * share:.6f}", "Timestamp": time}
            for name, price in self.prices.items()
            for zone in ZONES
            for share, time in ((SPOT_SHARE, datetime.now(UTC)), (0.9, datetime(2020, 1, 1, tzinfo=UTC)))
        ]
        return {"SpotPriceHistory": prices, "NextToken": ""}

    def _get_products(self, parameters, _):
        terms = {term["Field"]: term["Value"] for term in parameters["Filters"]}
        if terms["tenancy"] != "Shared" or terms["regionCode"] != REGION:
            return {"PriceList": []}
        if "NextToken" not in parameters:
            return {"PriceList": [], "NextToken": "rest"}
        entries = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": {"pricePerUnit": {"USD": str(price)}}}}}},
            }
            for name, price in self.prices.items()
        ]
        return {"PriceList": [*map(json.dumps, entries)]}

    def _get_parameters(self, parameters, forward):
        # Nobody but AWS may write under /aws, in moto either.
        if not parameters["Names"][0].startswith("/aws/"):
            return forward()
        known = self.public_parameters
        missing = [name for name in parameters["Names"] if name not in known]
        found = [{"Name": name, "Value": known[name]} for name in parameters["Names"] if name in known]
        return {"Parameters": found} | ({"InvalidParameters": missing} if missing else {})

    def _describe_instances(self, _, forward):
        return {"Reservations": []} if self.is_lagging else forward()

    def _receive_message(self, parameters, forward):
        # Nobody should wait 20 s for a message to come back, and a long poll would hold the lock.
        threading.Event().wait(0.1)
        return forward(parameters | {"WaitTimeSeconds": 0, "VisibilityTimeout": 1})

    def _create_fleet(self, parameters, forward):
        """moto ignores the client token, prices and stock."""
        token = parameters["ClientToken"]
        if token not in self._fleets:
            self._fleets[token] = parameters, self._launch_fleet(parameters, forward)
        first, reply = self._fleets[token]
        return reply if first == parameters else _build_error("ec2:CreateFleet", "IdempotentParameterMismatch", 400)

    def _launch_fleet(self, parameters, forward):
        capacity_type, errors = parameters["TargetCapacitySpecification.DefaultTargetCapacityType"], []
        for override in sorted(parse_overrides(parameters), key=lambda override: PRICES[override["InstanceType"]]):
            template = override.pop("template")
            if code := self.out_of_stock.get((override["InstanceType"], override["AvailabilityZone"], capacity_type)):
                errors.append({"ErrorCode": code, "LaunchTemplateAndOverrides": {"Overrides": override}})
                continue
            asked = {"Action": "DescribeLaunchTemplates", "Version": parameters["Version"]}
            if forward(asked | {"LaunchTemplateName.1": template}).status_code != 200:
                return {"Errors": [{"ErrorCode": "InvalidLaunchTemplateName.NotFoundException"}]}
            config = {"LaunchTemplateSpecification.LaunchTemplateName": template}
            config |= {"LaunchTemplateSpecification.Version": "1"} | {
                f"Overrides.1.{k}": v for k, v in override.items()
            }
            rest = {key: value for key, value in parameters.items() if not key.startswith("LaunchTemplateConfigs")}
            answer = forward(rest | {f"LaunchTemplateConfigs.1.{key}": value for key, value in config.items()})
            raw = {"body": answer.data, "headers": {}, "status_code": 200}
            instances = create_parser("ec2").parse(raw, _get_output_shape("ec2:CreateFleet"))["Instances"]
            return {"Errors": errors, "Instances": instances}
        return {"Errors": errors}


@contextmanager
def serve():
    """Yield the proxy, with the environment pointing at it. The root conftest has set dummy credentials."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        # Each new provider would read EC2's model again.
        patch.setattr(JSONFileLoader, "load_file", staticmethod(cache(JSONFileLoader().load_file)))
        from moto.server import DomainDispatcherApplication, create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        aws_proxy = AwsProxy(DomainDispatcherApplication(create_backend_app))
        server = make_server("127.0.0.1", 0, aws_proxy, threaded=True)
        thread = threading.Thread(target=server.serve_forever, daemon=True)
        thread.start()
        aws_proxy.url = f"http://127.0.0.1:{server.port}"
        patch.setenv("AWS_ENDPOINT_URL", aws_proxy.url)
        # A fault is then seen at once, without the SDK's own retries.
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        try:
            yield aws_proxy
        finally:
            server.shutdown()
            thread.join()
