<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
  <core rowType="http://rs.tdwg.org/dwc/terms/Occurrence" encoding="UTF-8" ignoreHeaderLines="1"
        fieldsTerminatedBy="," fieldsEnclosedBy="&quot;" linesTerminatedBy="\n">
    <files><location>occurrence.csv</location></files>
    <id index="0"/>
    {%- for term in terms %}
    <field index="{{ loop.index0 }}" term="http://rs.tdwg.org/dwc/terms/{{ term }}"/>
    {%- endfor %}
  </core>
</archive>
