from harness import run


def remove_sandboxes(deployment):
    ours = f"--filter=label=kernelboxd.deployment={deployment}"
    for kind, every in (("container", ["--all"]), ("volume", [])):
        if ids := run("docker", kind, "ls", "--quiet", ours, *every).split():
            run("docker", kind, "rm", "--force", *ids)
