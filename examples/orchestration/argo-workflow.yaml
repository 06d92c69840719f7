# An Argo workflow with one step that runs an app. It needs submitter-rbac.yaml.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: report-
spec:
  serviceAccountName: sparkish-submitter
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: total
            template: sparkish-submit
            arguments:
              parameters:
                - {name: name, value: total}
              artifacts:
                - name: manifest
                  raw:
                    data: |
                      apiVersion: sparkish.io/v1alpha1
                      kind: SparkishApp
                      metadata:
                        name: total
                      spec:
                        # Stops the app if the step's pod is lost without a SIGTERM, and no retry follows.
                        activeDeadlineSeconds: 7200
                        ttlSecondsAfterFinished: 86400
                        executor: {instances: 1, cores: 100m}
                        source: |
                          from pyspark import SparkContext

                          print("total:", SparkContext().range(1000).sum())

    - name: sparkish-submit
      inputs:
        parameters:
          # Unique among the workflow's steps, and at most 26 characters.
          - name: name
        artifacts:
          # A SparkishApp or a SparkApplication.
          - {name: manifest, path: /tmp/app.yaml, mode: 0444}
      retryStrategy: {limit: "2", retryPolicy: Always}
      container:
        # Your operator image, which contains `sparkish submit`.
        image: sparkish-operator:0.1.0
        # All tries of a step share the name, so --replace first removes the app of the previous try.
        command: [sparkish, submit, --replace, "--name={{inputs.parameters.name}}-{{workflow.uid}}", /tmp/app.yaml]
        resources:
          requests: {cpu: 10m, memory: 128Mi}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
