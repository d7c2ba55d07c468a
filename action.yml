name: dxonnx
description: Check a copy of an ONNX model, audit a new version, or search for inputs on which models disagree.
branding: {icon: crosshair, color: blue}

inputs:
  command:
    description: diff, audit, fuzz or sweep.
    default: diff
  models:
    description: The models, one a line. For diff, the original comes first. A line may be a pattern, such as models/*.onnx.
    required: true
  against:
    description: For audit, the trusted models, written as models is.
  seeds:
    description: Your inputs, as for --seeds.
    required: true
  config:
    description: A YAML config, as for --config.
  args:
    description: Further flags, such as gates. Quote them as in a shell. No shell sees them, so nothing is expanded.
  out:
    description: The folder for the results, which also names the artifact. By default, dxonnx- and the command.
  working-directory:
    description: The folder that the paths start from.
    default: .
  lfs:
    description: The files to fetch from Git LFS, as patterns with commas between them. Empty fetches none.
    default: "*"
  extras:
    description: The extras to install, with commas between them, such as text,excel.
  install:
    description: false takes the dxonnx that is on the path already.
    default: "true"
  upload:
    description: true uploads the results as an artifact. They hold copies of your seeds, for anyone who can read the repository.
    default: "false"

outputs:
  verdict:
    description: passed, failed or could not tell. A fuzz or sweep that was given no gate says no gate.
    value: ${{ steps.dxonnx.outputs.verdict }}
  exit-code:
    description: That of dxonnx, with which the action ends too.
    value: ${{ steps.dxonnx.outputs.exit-code }}
  folder:
    description: The full path of the results. Empty where dxonnx stopped before it had any.
    value: ${{ steps.dxonnx.outputs.folder }}

runs:
  using: composite
  steps:
    # Inputs travel in a variable. Written into the script, a file's name could run as a command.
    - id: dxonnx
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        DXONNX_INPUTS: ${{ toJSON(inputs) }}
      run: exec python3 "$GITHUB_ACTION_PATH/tools/action.py"
    - if: always() && steps.dxonnx.outputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.dxonnx.outputs.artifact }}
        path: ${{ steps.dxonnx.outputs.folder }}
