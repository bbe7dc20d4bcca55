# conda-prefix.sh RATTLER
# For a Dockerfile: unpacks the exact conda-forge packages of /run/build/packages.json.
python3 -m pip install --quiet --no-cache-dir --target /run/build/rattler "$1"
PYTHONPATH=/run/build/rattler python3 /run/build/unpack.py < /run/build/packages.json
