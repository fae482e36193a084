# Generated from src/operator by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflowhostrevisions.hostpool.dev
spec:
  group: hostpool.dev
  names:
    categories:
    - hostpool
    kind: WorkflowHostRevision
    plural: workflowhostrevisions
    shortNames:
    - whr
    singular: workflowhostrevision
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.profile.image
      name: Image
      type: string
    - jsonPath: .spec.state.sequence
      name: Sequence
      type: integer
    - jsonPath: .spec.state.failure.reason
      name: Failure
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The operator's record of one revision of a WorkflowHostPool. Do not edit it.
        properties:
          spec:
            description: The state is part of the spec, because backup tools drop a status.
            properties:
              files:
                additionalProperties:
                  type: string
                description: The workflow files, as they were when the revision was made, in base64.
                type: object
              profile:
                description: What the operator needs to know of the template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              state:
                description: What has happened to the revision. This alone changes.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              template:
                description: The rendered pod template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - profile
            - state
            - template
            type: object
        required:
        - spec
        title: WorkflowHostRevision
        type: object
    served: true
    storage: true
