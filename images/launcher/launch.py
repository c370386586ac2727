"""Starts a sandbox's kernel: python3 -s launch.py -f CONNECTION_FILE."""

from kernelbox_launcher import main

if __name__ == "__main__":
    main()
