"""`python -m dxonnx`."""

from dxonnx.cli.main import main

if __name__ == "__main__":
    main()
