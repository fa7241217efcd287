apiVersion: 1
providers:
  - name: fewsight
    type: file
    options: {path: /etc/grafana/dashboards}
