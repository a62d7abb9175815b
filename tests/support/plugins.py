"""Installs a plugin of one module, as a package manager would."""


def install_plugin(site, name, source):
    """Gives the environment in which a process finds it."""
    (info := site / f"{name}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1")
    (info / "entry_points.txt").write_text(f"[ethos_runtime]\n{name} = {name}")
    (site / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(site)}
