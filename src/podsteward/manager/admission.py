"""The features' hooks, guards and stages, gathered for one configuration."""

from podsteward.core.hooks import Guard, Hook, mode_here
from podsteward.core.objects import Object
from podsteward.core.verdict import Mode
from podsteward.kube.resources import NAMESPACES
from podsteward.manager import near_misses
from podsteward.manager.config import Config, inheritance
from podsteward.manager.features import FEATURES
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.feature import Inherited
from podsteward.runtime.pipeline import Pipeline, Stage


def in_mode(hook: Hook, condition: str, mode: str) -> str:
    """Narrow a condition to the namespaces where `mode`, which is CEL too, calls for the hook."""
    test = '== "enforce"' if hook.fails_closed else '!= "off"'  # Audit must never block a pod.
    return f"{mode} {test} && ({condition})"


def hooks(config: Config) -> list[tuple[Hook, str]]:
    """List each hook with the CEL that selects its requests."""
    wanted = [
        (hook, in_mode(hook, condition, mode_here(settings)))
        for feature in FEATURES
        if (settings := config.of(feature)).on
        for hook, condition in feature.hooks(settings)
    ]
    return [*wanted, near_misses.hook(), near_misses.namespace_hook()] if wanted else []


def guards(config: Config) -> list[Guard]:
    """List the guards. They stand in every mode, since pods that we touched outlive a change of it."""
    return [guard for feature in FEATURES for guard in feature.guards(config.of(feature))]


def build_pipeline(
    config: Config, cluster: Cluster, *, previewing: bool = False, leads: bool = False
) -> Pipeline:
    """Build the stage of each feature that is on. One that is off watches nothing."""
    settings = config.features.values()

    def modes(namespace: str) -> list[Mode]:
        each = [one.mode_in(namespace) for one in settings]
        return ["off" if set(each) == {"off"} else "enforce", *each]

    contexts = (config.context(f, cluster, previewing=previewing, leads=leads) for f in FEATURES)
    stages = [
        feature.stage(context) if context.settings.on else Stage()
        for feature, context in zip(FEATURES, contexts, strict=True)
    ]
    inherited = Inherited(inheritance(), cluster.store(NAMESPACES, Object))
    return Pipeline(
        zip([near_misses.NearMissStage(inherited), *stages], modes(""), strict=True),
        exempt=config.exempt,
        namespace_modes={name: modes(name) for one in settings for name in one.namespace_modes},
    )
