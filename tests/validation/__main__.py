import argparse
import time
from importlib import import_module

from tests.validation.page import PAGE, section_names, write_section


def main():
    known = section_names()
    parser = argparse.ArgumentParser("python -m tests.validation", description=f"Write {PAGE}.")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(known)}; the default is all")
    names = parser.parse_args().sections or known
    if unknown := set(names) - set(known):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    for name in names:
        started = time.process_time()
        section = import_module(f"tests.validation.section_{name}")
        write_section(name, section.ORDER, section.render())
        print(f"{name}: {time.process_time() - started:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
