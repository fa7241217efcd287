apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fewsight
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fewsight}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {fewsight-client: "true"}
      ports: [{port: http}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 6379}, {port: 6380}, {port: 26379}] # Redis anywhere: plain, TLS, Sentinel
