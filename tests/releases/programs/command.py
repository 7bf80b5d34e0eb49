"""The `kio` command, found as pip finds it."""

from importlib.metadata import entry_points


def main():
    (script,) = entry_points(group="console_scripts", name="kio")
    script.load()()


if __name__ == "__main__":
    main()
